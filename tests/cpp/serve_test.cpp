// The C API.
#include "served.h"

namespace stoker::test {
namespace {

TEST(Serve, DescribesItsTensors) {
  const ServedModel model(stored_model());
  const std::span inputs = model.describe(STOKER_INPUTS);
  ASSERT_EQ(inputs.size(), 2U);
  EXPECT_STREQ(inputs[1].name, "tokens");
  EXPECT_EQ(inputs[1].dtype, STOKER_INT32);
  EXPECT_EQ(Shape(inputs[0].shape, inputs[0].shape + inputs[0].rank), (Shape{-1, 6, 6, 2}));
  EXPECT_STREQ(model.describe(STOKER_OUTPUTS)[0].name, "kind");
  EXPECT_STREQ(model.describe(STOKER_TRAINING_INPUTS)[2].name, "y");
  EXPECT_EQ(model.describe(STOKER_TRAINING_LOGS).size(), 2U);
}

TEST(Serve, TellsTheRoomThatOutputsNeed) {
  const ServedModel model(stored_model());
  std::array<stoker_tensor, 1> output{};
  model.predict(StoredBatch(5, 3).inputs(), output);
  EXPECT_EQ(output[0].bytes, sizeof(float) * 5 * 3);
  EXPECT_EQ(output[0].shape[0], 5);
}

TEST(Serve, TrainsAndSaves) {
  ServedModel model(stored_model());
  const StoredBatch batch(4, 3);
  const float before = batch.predicted_by(model)[1];
  for (int step = 0; step < 20; ++step) model.train_step(batch.tensors);
  EXPECT_GT(batch.predicted_by(model)[1], before + 0.05F);

  model.save(scratch_file());
  ServedModel again(scratch_file());
  std::filesystem::remove(scratch_file());
  model.train_step(batch.tensors);
  again.train_step(batch.tensors);
  EXPECT_EQ(batch.predicted_by(again), batch.predicted_by(model));
}

TEST(Serve, AFailedStepChangesNothing) {
  ServedModel model(stored_model());
  StoredBatch batch(4, 3);
  const std::vector<float> before = batch.predicted_by(model);
  batch.labels[2] = 7;
  EXPECT_EQ(stoker_train_step(nullptr, nullptr, 0, nullptr, 0), STOKER_BAD_INPUT);
  EXPECT_PRED2(contains, message_of<ServeError>([&] { model.train_step(batch.tensors); }), "7");
  EXPECT_EQ(batch.predicted_by(model), before);
}

TEST(Serve, NamesWhatIsWrongWithATensor) {
  const ServedModel model(stored_model());
  const auto fault_after = [&](const auto& change) {
    StoredBatch batch(4, 3);
    change(batch.tensors[1]);
    return message_of<ServeError>([&] { batch.predicted_by(model); });
  };
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.dtype = STOKER_INT64; }),
               "must be int32(batch,");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.dtype = 99; }), "no valid dtype");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.shape[0] = 2; }), "Elsewhere, batch is 4");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.shape[1] = -1; }), "cannot be empty");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.bytes -= 1; }), "takes 48 bytes");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.data = nullptr; }), "takes 48 bytes");
  EXPECT_PRED2(contains, fault_after([](stoker_tensor& x) { x.name = "image"; }), "Keep the order");
}

TEST(Serve, GivesAStatusForEachKindOfFailure) {
  stoker_model* model = nullptr;
  EXPECT_EQ(stoker_load("/no/such/file", nullptr, &model), STOKER_IO_ERROR);
  EXPECT_PRED2(contains, stoker_last_error(), "/no/such/file");
  EXPECT_EQ(stoker_load(STOKER_FIXTURES "/model-v1/expected.npz", nullptr, &model), STOKER_BAD_INPUT);
  EXPECT_NE(stoker_load(stored_model(), "abacus", &model), STOKER_OK);
  EXPECT_EQ(stoker_load(nullptr, nullptr, &model), STOKER_BAD_INPUT);
  EXPECT_EQ(model, nullptr);
  stoker_free(model);
}

}  // namespace
}  // namespace stoker::test
