"""A plain Keras script. Run it with: KERAS_BACKEND=stoker python examples/fashion_mnist.py"""

import gzip

import keras
import numpy as np

FOLDER = "/usr/share/datasets/fashion-mnist"  # Debian's dataset-fashion-mnist


def load(prefix):
    with gzip.open(f"{FOLDER}/{prefix}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
    with gzip.open(f"{FOLDER}/{prefix}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), np.uint8, offset=8)


x, y = load("train")
x_test, y_test = load("t10k")

model = keras.Sequential(
    [
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x / 255.0, y, epochs=100)

loss, accuracy = model.evaluate(x_test / 255.0, y_test)
print(f"Test accuracy: {accuracy:.4f}")
print("First predictions:", model.predict(x_test / 255.0)[:10].argmax(axis=1))
model.save("fashion_mnist.keras")
