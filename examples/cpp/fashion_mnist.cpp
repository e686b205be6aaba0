// Trains 784-128-10 on Fashion-MNIST through the public headers alone.
//
// usage: fashion_mnist [epochs] [folder of the data set]
#include <stoker/stoker.h>
#include <zlib.h>

#include <cmath>
#include <cstdio>

namespace sk = stoker;

namespace {

constexpr std::int64_t kPixels = 784;

std::vector<std::uint8_t> read_idx(const std::string& path, int header_bytes, std::int64_t count) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::vector<std::uint8_t> bytes(count);
  if (!file || gzseek(file.get(), header_bytes, SEEK_SET) < 0 ||
      gzread(file.get(), bytes.data(), count) != count) {
    throw std::runtime_error("cannot read " + path + ": install dataset-fashion-mnist, or name its folder");
  }
  return bytes;
}

struct Images {
  std::int64_t count;
  std::vector<std::uint8_t> pixels, labels;

  Images(const std::string& prefix, std::int64_t count)
      : count(count),
        pixels(read_idx(prefix + "-images-idx3-ubyte.gz", 16, count * kPixels)),
        labels(read_idx(prefix + "-labels-idx1-ubyte.gz", 8, count)) {}

  /// The bytes become floats and integers a batch at a time.
  sk::Feed feed(std::int64_t batch_size, sk::Shuffle shuffle) const {
    const sk::HostView x{pixels.data(), {sk::DType::UInt8, {count, kPixels}}};
    const sk::HostView y{labels.data(), {sk::DType::UInt8, {count}}};
    return {{{{x}, sk::DType::Float32}, {{y}, sk::DType::Int32}}, batch_size, shuffle};
  }
};

struct Dense {
  sk::Variable kernel, bias;

  Dense(std::int64_t inputs, std::int64_t outputs, std::uint32_t seed)
      : kernel(sk::random::normal(sk::random::key(seed), {inputs, outputs}) *
               std::sqrt(2.0 / static_cast<double>(inputs + outputs))),
        bias(sk::zeros({outputs})) {}

  sk::Array operator()(const sk::Array& x) const { return sk::matmul(x, kernel.value()) + bias.value(); }
};

void train(int epochs, const std::string& folder) {
  const Images training(folder + "/train", 60000);
  const Images test(folder + "/t10k", 10000);
  const Dense hidden(kPixels, 128, 1);
  const Dense output(128, 10, 2);
  const auto logits = [&](const sk::Array& pixels) { return output(sk::relu(hidden(pixels / 255))); };

  const sk::Variables weights{hidden.kernel, hidden.bias, output.kernel, output.bias};
  const sk::Adam optimizer(weights);
  sk::StepLoop fit(training.feed(32, sk::Shuffle::Rows), [&](const sk::Arrays& batch) {
    const auto [loss, gradients] = sk::value_and_grad(
        [&] { return sk::mean(sk::sparse_cross_entropy(logits(batch[0]), batch[1])); }, weights);
    optimizer.apply(gradients);
    return sk::Arrays{loss};
  });

  const sk::Variable correct(sk::full({}, 0));
  sk::StepLoop evaluate(test.feed(256, sk::Shuffle::None), [&](const sk::Arrays& batch) {
    correct.assign(correct.value() + sk::sum(sk::equal(sk::argmax(logits(batch[0]), -1), batch[1])));
    return sk::Arrays{};
  });

  for (int epoch = 0; epoch < epochs; ++epoch) {
    fit.start_epoch(epoch);
    fit.run();
    correct.assign(sk::full({}, 0));
    evaluate.start_epoch(epoch);
    evaluate.run();
    std::printf("epoch %d: test accuracy %.4f\n", epoch + 1,
                correct.value().item<double>() / static_cast<double>(test.count));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(argc > 1 ? std::stoi(argv[1]) : 10, argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
