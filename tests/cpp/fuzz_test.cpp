// Damaged model files with sound checksums. Each must be refused, or else run within its memory.
// CMakeLists.txt caps the memory and the time. FUZZ_SEEDS=1000-9000 tries other files.
#include <fstream>
#include <random>

#include "serve/encoding.h"
#include "serve/model.h"
#include "served.h"

namespace stoker::test {
namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void change(std::string& bytes) {
    const std::size_t place = below(bytes.size());
    switch (below(4)) {
      case 0: bytes.erase(place, 1 + below(8)); break;
      case 1: bytes.insert(place, "\xdd\x7f\xff\xff\xff"); break;  // an array of two billion
      case 2: bytes[place] = static_cast<char>(bytes[place] + (below(2) == 0 ? 1 : -1)); break;
      default: bytes[place] = static_cast<char>(random_());
    }
  }

  /// These stay well-formed, and so reach the checks that changed bytes seldom do.
  void change(serve::Variant& variant) {
    ir::Graph& graph = variant.graph;
    ir::Node& node = one_of(graph.nodes);
    switch (below(8)) {
      case 0:
        if (const ir::Op op = one_of(graph.nodes).op; has_results(op) == has_results(node.op)) node.op = op;
        break;
      case 1: node.spec.dtype = static_cast<DType>(below(kDTypeCount)); break;
      case 2: node.attributes = one_of(graph.nodes).attributes; break;
      case 3: change_one(node.inputs); break;
      case 4: change_one(below(2) == 0 ? variant.tensors : graph.outputs); break;
      case 5: one_of(variant.formulas).number += static_cast<double>(near(0)); break;
      default: change_attribute(node);
    }
  }

  std::size_t below(std::size_t count) { return random_() % count; }

 private:
  template <class List>
  List::value_type& one_of(List& list) {
    return list[below(list.size())];
  }

  std::int64_t near(std::int64_t number) {
    const std::array<std::int64_t, 8> choices{number + 1, number - 1, 2 * number, 0,
                                              -1,         1,          1000,       serve::kNoLimit};
    return choices[below(choices.size())];
  }

  template <class T>
  void change_one(std::vector<T>& list) {
    if (list.empty()) return;
    T& number = one_of(list);
    number = static_cast<T>(near(number));
  }

  void change_attribute(ir::Node& node) {
    std::vector<ir::Attribute> all(node.attributes.begin(), node.attributes.end());
    if (all.empty()) return change_one(node.spec.shape);
    ir::Attribute attribute = one_of(all);
    std::visit(
        [&]<class T>(T& value) {
          if constexpr (std::same_as<T, bool>) value = !value;
          if constexpr (std::signed_integral<T>) value = static_cast<T>(near(value));
          if constexpr (std::same_as<T, Shape> || std::same_as<T, Axes>) change_one(value);
        },
        attribute.value);
    node.attributes = node.attributes.with(attribute);
  }

  std::mt19937 random_;
};

class Fuzz : public testing::Test {
 protected:
  Fuzz() {
    std::ifstream file(stored_model(), std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    std::copy_n(bytes.data(), sizeof header_, reinterpret_cast<char*>(&header_));
    description_ = bytes.substr(sizeof header_, header_.description_bytes);
    const std::size_t end = sizeof header_ + description_.size();
    tensors_ = bytes.substr(end + (-end % kAlignment));
  }

  void write_with(const std::string& description) const {
    const std::string rest =
        std::string(-(sizeof header_ + description.size()) % kAlignment, '\0') + tensors_;
    const serve::FileHeader header{.description_bytes = static_cast<std::uint32_t>(description.size()),
                                   .description_checksum = serve::checksum(description),
                                   .tensors_checksum = serve::checksum(rest)};
    std::ofstream(scratch_file(), std::ios::binary)
        << std::string_view(reinterpret_cast<const char*>(&header), sizeof header) << description << rest;
  }

  std::string damaged(unsigned seed) const {
    Mutator mutator(seed);
    std::string bytes = description_;
    if (seed % 3 == 0) return mutator.change(bytes), bytes;
    serve::Description description = serve::decode(bytes);
    mutator.change(description.functions.at(seed % 3 == 1 ? "predict" : "train").variants[0]);
    return serve::encode(description);
  }

  /// How far the file gets: 0 if it is refused, 1 if it loads, and 2 if it runs.
  static int try_file(bool trains) {
    int reached = 0;
    try {
      ServedModel model(scratch_file());
      reached = 1;
      const StoredBatch batch(3, 5);
      trains ? model.train_step(batch.tensors) : void(batch.predicted_by(model));
      return 2;
    } catch (const ServeError& error) {
      EXPECT_TRUE(reached == 1 || error.status == STOKER_BAD_INPUT) << error.what();
      return reached;
    }
  }

  static constexpr std::size_t kAlignment = 64;
  WithSettings settings_{{.threads = 1, .memory_limit = "64MiB"}};
  serve::FileHeader header_;
  std::string description_, tensors_;
};

TEST_F(Fuzz, ADamagedFileIsRefusedOrRunsSafely) {
  write_with(description_);
  ASSERT_EQ(try_file(true), 2);
  const char* const given = std::getenv("FUZZ_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  const std::string seeds = given != nullptr ? given : "0-300";
  std::array<int, 3> counts{};
  for (auto seed = std::stoul(seeds); seed < std::stoul(seeds.substr(seeds.find('-') + 1)); ++seed) {
    if (given != nullptr) std::cerr << seed << '\r';  // a crash leaves no other trace of it
    SCOPED_TRACE(seed);
    write_with(damaged(seed));
    ++counts[try_file(seed % 3 == 2)];
  }
  std::filesystem::remove(scratch_file());
  std::cout << counts[0] << " were refused, " << counts[1] << " failed in a call, " << counts[2] << " ran\n";
  EXPECT_GT(counts[0], counts[2]);
  EXPECT_GT(counts[2], 0);
}

}  // namespace
}  // namespace stoker::test
