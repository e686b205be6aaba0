/* Goes on training a model that was exported with training=True. Each row on standard input holds the
 * features and then the targets.
 *
 *   cc fine_tune.c $(pkg-config --cflags --libs stoker-serve) -o fine_tune
 *   ./fine_tune model.stoker tuned.stoker < rows.csv */
#include <string.h>

#include "rows.h"

enum { BatchSize = 32, MostLogs = 16 };

/* Returns the number of rows, which is smaller for the last batch. */
static int read_batch(stoker_tensor* x, stoker_tensor* y) {
  int rows = 0;
  for (; rows < BatchSize && read_row(x, rows); ++rows) {
    if (!read_row(y, rows)) fail("The last row has no targets.");
  }
  x->shape[0] = y->shape[0] = rows;
  return rows;
}

int main(int argc, char** argv) {
  if (argc != 3) fail("Usage: fine_tune MODEL TUNED < ROWS");
  stoker_model* model = NULL;
  check(stoker_load(argv[1], NULL, &model));

  const stoker_tensor *inputs = NULL, *logs = NULL;
  size_t input_count = 0, log_count = 0;
  check(stoker_describe(model, STOKER_TRAINING_INPUTS, &inputs, &input_count));
  check(stoker_describe(model, STOKER_TRAINING_LOGS, &logs, &log_count));
  if (input_count != 2 || log_count > MostLogs)
    fail("This example takes a model with one input and one target, exported with training=True.");

  stoker_tensor batch[2] = {with_room(inputs[0], BatchSize), with_room(inputs[1], BatchSize)};
  stoker_tensor results[MostLogs];
  float values[MostLogs];
  for (size_t i = 0; i < log_count; ++i)
    results[i] = (stoker_tensor){.data = &values[i], .bytes = sizeof(float)};

  while (read_batch(&batch[0], &batch[1]) > 0) {
    check(stoker_train_step(model, batch, 2, results, log_count));
    for (size_t i = 0; i < log_count; ++i) {
      if (strcmp(results[i].name, "loss") == 0) printf("loss %.9g\n", values[i]);
    }
  }
  check(stoker_save(model, argv[2]));

  free(batch[0].data);
  free(batch[1].data);
  stoker_free(model);
  return 0;
}
