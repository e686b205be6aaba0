/* Answers each row of numbers on standard input with the model's prediction.
 *
 *   cc serve.c $(pkg-config --cflags --libs stoker-serve) -o serve
 *   echo 0.5 1.5 2.5 | ./serve model.stoker */
#include "rows.h"

int main(int argc, char** argv) {
  if (argc != 2) fail("Usage: serve MODEL < ROWS");
  stoker_model* model = NULL;
  check(stoker_load(argv[1], NULL, &model));

  const stoker_tensor *inputs = NULL, *outputs = NULL;
  size_t input_count = 0, output_count = 0;
  check(stoker_describe(model, STOKER_INPUTS, &inputs, &input_count));
  check(stoker_describe(model, STOKER_OUTPUTS, &outputs, &output_count));
  if (input_count != 1 || output_count != 1)
    fail("This example takes a model with one input and one output.");

  stoker_tensor x = with_room(inputs[0], 1), y = with_room(outputs[0], 1);
  while (read_row(&x, 0)) {
    check(stoker_predict(model, &x, 1, &y, 1));
    for (size_t i = 0; i < row_width(&y); ++i) printf(i > 0 ? " %.9g" : "%.9g", ((const float*)y.data)[i]);
    printf("\n");
    fflush(stdout);
  }

  free(x.data);
  free(y.data);
  stoker_free(model);
  return 0;
}
