/* The time to load a model with one float32 input and output, and to give its first answer and later ones.
 *
 *   cc -O2 first_answer.c $(pkg-config --cflags --libs stoker-serve) -o first_answer && ./first_answer
 * m.stoker */
#include <time.h>

#include "../examples/c/rows.h"

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  enum { Calls = 1000 };
  if (argc != 2) fail("Usage: first_answer MODEL");
  const double start = seconds();
  stoker_model* model = NULL;
  check(stoker_load(argv[1], "cpu", &model));
  const stoker_tensor *inputs = NULL, *outputs = NULL;
  size_t count = 0;
  check(stoker_describe(model, STOKER_INPUTS, &inputs, &count));
  check(stoker_describe(model, STOKER_OUTPUTS, &outputs, &count));
  stoker_tensor x = with_room(inputs[0], 1), y = with_room(outputs[0], 1);
  for (size_t i = 0; i < row_width(&x); ++i) ((float*)x.data)[i] = 0.5F;
  check(stoker_predict(model, &x, 1, &y, 1));
  const double first = seconds();
  for (int call = 0; call < Calls; ++call) check(stoker_predict(model, &x, 1, &y, 1));
  printf("first answer %.2f ms, then %.1f us each\n", 1e3 * (first - start),
         1e6 * (seconds() - first) / Calls);
  free(x.data);
  free(y.data);
  stoker_free(model);
  return 0;
}
