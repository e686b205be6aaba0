"""SciPy's matrices give what their dense forms do, by every route."""

import pickle
import warnings

import keras
import numpy as np
import pytest
import rank_support
from keras import layers, ops
from parallel_support import assert_agree, data_parallel
from resume_support import check_resumes
from scipy import sparse
from sparse_support import bag_model, check_as_dense, counts, dense_work, hashed, trained
from support import assert_same_weights

import stoker as sk

X, Y = counts()
DENSE = X.toarray()


def untidy(kind):
    """X with each value in two halves, with explicit zeros, and in no order."""
    rows, columns = X.nonzero()
    rows, columns = np.r_[rows, rows, 0, 5], np.r_[columns, columns, 1, 2]
    values = np.r_[X.data / 2, X.data / 2, 0, 0]
    order = np.random.default_rng(0).permutation(len(rows))
    if kind == "coo":
        return sparse.coo_matrix((values[order], (rows[order], columns[order])), X.shape)
    order = order[np.argsort(rows[order], kind="stable")]
    starts = np.searchsorted(rows[order], np.arange(X.shape[0] + 1))
    return sparse.csr_matrix((values[order], columns[order], starts), X.shape)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_format_and_dtype_gives_the_same_bits():
    model = bag_model()
    expected = model.predict(X, verbose=0)
    np.testing.assert_allclose(expected, model.predict(DENSE, verbose=0), rtol=1e-5)
    names = ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]
    given = [getattr(sparse, f"{name}_{kind}")(X) for name in names for kind in ("matrix", "array")]
    given += [X.astype(dtype) for dtype in ("uint8", "int64", "float64", "longdouble")]
    for x in [*given, untidy("coo"), untidy("csr")]:
        before = pickle.dumps(x)
        np.testing.assert_array_equal(model.predict(x, verbose=0), expected)
        np.testing.assert_array_equal(model.predict_on_batch(x), expected)
        assert pickle.dumps(x) == before, "the user's matrix must stay as it was"
    np.testing.assert_allclose(
        model.predict(X > 0, verbose=0), model.predict(DENSE > 0, verbose=0), rtol=1e-5
    )


def test_a_matrix_with_no_nonzeros():
    check_as_dense(bag_model, sparse.csr_array(X.shape), Y)


@pytest.mark.parametrize("units", [1, 3, 20])
def test_products_on_every_instruction_set(every_target, units):
    x, y = counts(width=3000)
    check_as_dense(lambda: bag_model(3000, units=units), x, y)


@pytest.mark.parametrize("optimizer", ["adam", "adagrad"])
def test_optimizers_are_those_of_dense_data(optimizer):
    check_as_dense(lambda: bag_model(optimizer=optimizer), X, Y)


def test_the_options_of_fit():
    check_as_dense(bag_model, X.tocoo(), Y, validation_split=0.25, sample_weight=np.linspace(0, 2, len(Y)))
    found, expected = (trained(bag_model(), X, Y, validation_data=(x[:9], Y[:9])) for x in (X, DENSE))
    assert_agree(found, expected)


def test_targets_may_be_sparse():
    def make(outputs, loss):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Dense(4), layers.Dense(outputs, "softmax")])
        model.compile("sgd", loss, metrics=["mae"])
        return model

    one_hot = sparse.csc_matrix(np.eye(3, dtype="int64")[Y])
    check_as_dense(lambda: make(3, "categorical_crossentropy"), DENSE, one_hot, class_weight={0: 3, 2: 0.5})
    check_as_dense(lambda: make(300, "mse"), X, X)
    check_as_dense(bag_model, X, sparse.coo_array(Y))


def test_single_batches():
    def results(x):
        model = bag_model()
        losses = [model.train_on_batch(x[rows], Y[rows]) for rows in (slice(3), slice(3, 4), slice(9, 12))]
        return [losses, model.test_on_batch(x, Y), model.predict_on_batch(x), *model.get_weights()]

    assert_agree(results(X), results(DENSE))


def test_a_model_may_be_called_on_a_matrix():
    model = bag_model()
    assert_agree([model(X), model.layers[0](X.todok())], [model(DENSE), model.layers[0](DENSE)])
    with pytest.warns(sk.PerformanceWarning, match="made dense, because a layer is called on it"):
        layers.Identity()(hashed(64, 1 << 16)[0])


class Batches(keras.utils.PyDataset):
    def __init__(self, x):
        super().__init__()
        self.x = x

    def __len__(self):
        return 5

    def __getitem__(self, i):
        return self.x[9 * i : 9 * i + 9], Y[9 * i : 9 * i + 9]


def test_batches_that_python_makes():
    def results(x):
        model = bag_model()
        model.fit(Batches(x), epochs=2, verbose=0)
        loss = model.evaluate((Batches(x)[i] for i in range(5)), verbose=0)
        return [loss, *model.get_weights()]

    assert_agree(results(X.todok()), results(DENSE))


def test_several_inputs_by_name():
    def make():
        keras.utils.set_random_seed(0)
        inputs = {name: keras.Input(part.shape[1:], name=name) for name, part in x.items()}
        hidden = layers.Concatenate()([layers.Dense(3)(inputs[name]) for name in sorted(inputs)])
        model = keras.Model(inputs, layers.Dense(3, "softmax")(hidden))
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    x = {"words": X.todok(), "age": DENSE[:, :2], "tags": hashed(len(Y), 50)[0]}
    check_as_dense(make, x, Y, validation_split=0.2)
    assert not dense_work(make(), x, Y)


def test_an_input_may_be_declared_sparse(tmp_path):
    model = bag_model(sparse=True)
    assert_agree(trained(model, X, Y), trained(bag_model(), DENSE, Y))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.inputs[0].sparse
    np.testing.assert_allclose(loaded(DENSE), model.predict(X, verbose=0), rtol=1e-5)


class Product(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 4))

    def call(self, x):
        return self.function(x, self.kernel)


PRODUCTS = {
    "einsum": lambda: layers.EinsumDense("ab,bc->ac", 4),
    "on the right": lambda: Product(lambda x, w: ops.transpose(ops.transpose(w) @ ops.transpose(x))),
    "remat": lambda: Product(lambda x, w: keras.remat(lambda x: ops.tanh(ops.tensordot(x, w, 1)))(x)),
    "float64": lambda: layers.Dense(4, dtype="float64"),
}


# Batches that are square or of one row leave the shapes no way to tell a transpose.
@pytest.mark.parametrize("name", PRODUCTS)
def test_any_way_of_writing_a_product_follows_the_nonzeros(name):
    x, y = counts(rows=17, width=16)
    check_as_dense(lambda: bag_model(16, PRODUCTS[name]), x, y)
    assert not dense_work(bag_model(16, PRODUCTS[name]), x, y)


def test_mixed_precision_follows_the_nonzeros():
    def make():
        return bag_model(first=lambda: layers.Dense(4, dtype="mixed_bfloat16"))

    for found, expected in zip(trained(make(), X, Y), trained(make(), DENSE, Y), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.01)
    assert not dense_work(make(), X, Y)


@pytest.mark.parametrize("first", [lambda: layers.Dropout(0.3), layers.BatchNormalization])
def test_any_other_first_use_sees_dense_rows(first):
    check_as_dense(lambda: bag_model(first=first), X.astype("uint8"), Y)
    assert dense_work(bag_model(first=first), X, Y)


def test_rows_with_several_axes():
    def make():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Conv1D(2, 3), layers.Flatten(), layers.Dense(3, "softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    check_as_dense(make, sparse.coo_array(DENSE.reshape(-1, 30, 10)), Y, validation_split=0.2)


def test_an_eager_step():
    model = bag_model()
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    assert_agree(trained(model, X, Y), trained(bag_model(), DENSE, Y))


def test_only_costly_dense_batches_are_warned_of():
    x, y = hashed(64, 100_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        bag_model(100_000, units=1).fit(x, y, 64, verbose=0)
    with pytest.warns(sk.PerformanceWarning, match="100000 columns is made dense"):
        bag_model(100_000, lambda: layers.Rescaling(2.0, 1.0), units=1).fit(x, y, 64, verbose=0)


def test_memory_follows_the_nonzeros_even_with_one_very_long_row():
    x, y = hashed(2000, 200_000)
    x = sparse.vstack([x, np.ones((1, 200_000), "float32")])
    step = sk.inspect(bag_model(200_000, units=64), x, np.r_[y, 0], batch_size=1000)
    assert step.workspace_bytes < step.variable_bytes / 8, "neither the batch nor the gradient may be stored"


def test_sgd_leaves_the_rows_of_unused_columns_alone():
    x, y = hashed(64, 5000)
    model = bag_model(5000)
    kernel = model.layers[0].kernel
    unused = np.setdiff1d(np.arange(5000), x.indices)
    start = kernel.numpy().copy()
    # A pass over these would set the bit that makes a NaN quiet.
    start.view("uint32")[unused] = 0x7F800001
    kernel.assign(start)
    assert np.isfinite(model.fit(x, y, verbose=0).history["loss"][0])
    np.testing.assert_array_equal(kernel.numpy().view("uint32")[unused], 0x7F800001)
    assert (kernel.numpy()[x.indices] != start[x.indices]).any(1).all()


def test_a_long_row_does_not_drift():
    model = keras.Sequential([keras.Input((1 << 20,)), layers.Dense(1, kernel_initializer="ones")])
    row = sparse.csr_array(np.full((1, 1 << 20), 0.1, "float32"))
    np.testing.assert_allclose(model.predict(row, verbose=0), [[0.1 * (1 << 20)]], rtol=1e-6)


def test_other_counts_of_nonzeros_share_a_program():
    traces = []
    model = bag_model(1000)
    compiled = sk._core.Program

    def counting(*arguments):
        traces.append(arguments)
        return compiled(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sk._core, "Program", counting)
        for each in range(35, 60):
            model.train_on_batch(*hashed(16, 1000, each))
            model.predict(hashed(16, 1000, each)[0], verbose=0)
    assert len(traces) == 2


def test_the_bits_depend_on_neither_threads_nor_watchers():
    x, y = hashed(600, 20_000, 40)

    def fitted(threads, *callbacks):
        sk.configure(threads=threads)
        model = bag_model(20_000, units=32)
        model.fit(x, y, 256, 2, callbacks=list(callbacks), verbose=0)
        return model

    expected = fitted(1)
    assert_same_weights(fitted(3), expected)
    assert_same_weights(
        fitted(1, keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)), expected
    )


def test_a_callbacks_change_to_the_matrix_is_seen():
    def results(x, values):
        halve = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: np.divide(values, 2, out=values)
        )
        return trained(bag_model(), x, Y, callbacks=[halve])

    x, dense = X.copy(), DENSE.copy()
    assert_agree(results(x, x.data), results(dense, dense))


def test_a_run_resumes_and_only_on_its_own_data(tmp_path):
    options = {"batch_size": 8, "validation_split": 0.2}
    check_resumes(tmp_path, lambda: (bag_model(), (X, Y)), crashes=(7,), **options)
    other = X.copy()
    other.data[10] += 1
    checkpoint = sk.callbacks.Checkpoint(tmp_path / "cut")
    with pytest.raises(ValueError, match="training data"):
        bag_model().fit(other, Y, epochs=6, callbacks=[checkpoint], verbose=0, **options)


def test_nan_guard_names_the_row():
    x = X.copy()
    x.data[x.indptr[20]] = np.nan
    with pytest.warns(RuntimeWarning, match="the data .* in row 20 of the data"):
        bag_model().fit(x, Y, 8, callbacks=[sk.callbacks.NaNGuard()], verbose=0)


def test_bad_data_is_named():
    with pytest.raises(ValueError, match="x has 45, y has 44"):
        bag_model().fit(X, Y[1:], verbose=0)
    with pytest.raises(ValueError, match="300"):
        bag_model().predict(X[:, :299], verbose=0)
    with pytest.raises(IndexError, match="label 7 in row 30"):
        bag_model().fit(X, np.where(np.arange(45) == 30, 7, Y), verbose=0)
    broken = X.copy()
    broken.indices[4] = 300
    with pytest.raises(ValueError, match="x is not a valid sparse matrix"):
        bag_model().predict(broken, verbose=0)


def test_fit_many():
    rows = [np.full(40, 3), (np.arange(30), np.arange(30, 45))]
    found, expected = ([bag_model(), bag_model()] for _ in range(2))
    sk.fit_many(found, X.tocsc(), Y, rows=rows, batch_size=16, verbose=0)
    sk.fit_many(expected, DENSE, Y, rows=rows, batch_size=16, verbose=0)
    for ours, theirs in zip(found, expected, strict=True):
        assert_agree(ours.get_weights(), theirs.get_weights())


# The gradient of few columns is summed, and that of many is computed by each replica.
@pytest.mark.filterwarnings("ignore:the extra devices make")
@pytest.mark.parametrize(("width", "first"), [(40, None), (4096, None), (40, layers.BatchNormalization)])
def test_data_parallelism(width, first):
    def results(x):
        model = bag_model(width, first)
        return [*trained(model, x, y), model.train_on_batch(x[:8], y[:8]), *model.get_weights()]

    x, y = hashed(33, width)
    expected = results(x.toarray())
    with data_parallel(["cpu:0"] * 3):
        assert_agree(results(x), expected)


def test_ranks_with_the_same_data_and_with_their_own(tmp_path):
    _, gave = rank_support.runner(tmp_path)("""
        from sparse_support import bag_model, hashed
        def results(x, y):
            model = bag_model(4096)
            model.fit(x, y, verbose=0)
            return [model.train_on_batch(x, y), *model.get_weights()]
        x, y = hashed(16, 4096)
        pairs = [(results(x, y), results(x.toarray(), y))]
        keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
        x, y = hashed(16, 4096, 5 + 90 * rank)
        give([*pairs, (results(x, y), results(x.toarray(), y))])
    """)
    assert len(gave) == 2
    for found, expected in [pair for pairs in gave for pair in pairs]:
        assert_agree(found, expected)
