/* What the two examples share: rows of float32 numbers, read from standard input. */
#ifndef ROWS_H
#define ROWS_H

#include <stdio.h>
#include <stdlib.h>
#include <stoker/serve.h>

static inline void fail(const char* reason) {
  fprintf(stderr, "%s\n", reason);
  exit(1);
}

static inline void check(stoker_status status) {
  if (status != STOKER_OK) fail(stoker_last_error());
}

static inline size_t row_width(const stoker_tensor* tensor) {
  size_t width = 1;
  for (int axis = 1; axis < tensor->rank; ++axis) {
    if (tensor->shape[axis] < 0) fail("This example takes rows of one size.");
    width *= (size_t)tensor->shape[axis];
  }
  return width;
}

/* A tensor as the model describes it, with room for `rows` rows. */
static inline stoker_tensor with_room(stoker_tensor tensor, int rows) {
  if (tensor.dtype != STOKER_FLOAT32) fail("This example takes float32 alone.");
  tensor.shape[0] = rows;
  tensor.bytes = (size_t)rows * row_width(&tensor) * sizeof(float);
  tensor.data = malloc(tensor.bytes);
  if (tensor.data == NULL) fail("There is no memory left.");
  return tensor;
}

/* Returns 0 if the input has ended. */
static inline int read_row(const stoker_tensor* tensor, int row) {
  const size_t width = row_width(tensor);
  for (size_t i = 0; i < width; ++i) {
    const int found = scanf("%f,", (float*)tensor->data + (size_t)row * width + i);
    if (found == EOF && i == 0) return 0;
    if (found != 1) fail("A row is cut short, or holds something other than numbers.");
  }
  return 1;
}

#endif
