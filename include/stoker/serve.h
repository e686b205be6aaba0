/* Serves a model that was exported with format="stoker", and goes on training it. Link with -lstoker_serve.
 *
 * Any number of threads may use a model at once. The first call with a new batch size compiles the model for
 * it. After that a call on the CPU allocates nothing, unless more threads are inside than ever before.
 * docs/shipping.md has examples. */
#ifndef STOKER_SERVE_H
#define STOKER_SERVE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C */
#include <stddef.h>
#include <stdint.h>

#define STOKER_API __attribute__((visibility("default")))
#define STOKER_MAX_RANK 32

#ifdef __cplusplus
extern "C" {
#endif

typedef struct stoker_model stoker_model;

/* After anything but STOKER_OK, stoker_last_error() gives the cause, and the model is as it was. */
typedef enum stoker_status {
  STOKER_OK = 0,
  STOKER_BAD_INPUT = 1, /* an argument, or the contents of a file */
  STOKER_IO_ERROR = 2,
  STOKER_OUT_OF_MEMORY = 3,
  STOKER_FAILED = 4
} stoker_status;

typedef enum stoker_dtype {
  STOKER_BOOL = 0, /* a byte that is 0 or 1 */
  STOKER_UINT8,
  STOKER_UINT16,
  STOKER_UINT32,
  STOKER_UINT64,
  STOKER_INT8,
  STOKER_INT16,
  STOKER_INT32,
  STOKER_INT64,
  STOKER_FLOAT8_E4M3,
  STOKER_FLOAT8_E5M2,
  STOKER_BFLOAT16,
  STOKER_FLOAT16,
  STOKER_FLOAT32,
  STOKER_FLOAT64,
  STOKER_COMPLEX64,
  STOKER_COMPLEX128
} stoker_dtype;

/* A row-major array in the caller's memory. */
typedef struct stoker_tensor {
  const char* name; /* set by Stoker. In an input it may be NULL, and must otherwise be the right one */
  int32_t dtype;    /* a stoker_dtype */
  int32_t rank;
  int64_t shape[STOKER_MAX_RANK];
  void* data;
  size_t bytes; /* how many there are at `data` */
} stoker_tensor;

typedef enum stoker_list {
  STOKER_INPUTS = 0,
  STOKER_OUTPUTS = 1,
  STOKER_TRAINING_INPUTS = 2, /* the inputs, then the targets, then any sample weights */
  STOKER_TRAINING_LOGS = 3    /* the loss and the metrics */
} stoker_list;

/* `device` is "cpu", "cuda:0" and so on, or NULL for the default one. */
STOKER_API stoker_status stoker_load(const char* path, const char* device, stoker_model** model);

/* Points `tensors` at `count` descriptions, which last as long as the model. A free axis has the size -1.
 * `list` is a stoker_list. Those for training are empty if the file holds no training step. */
STOKER_API stoker_status stoker_describe(const stoker_model* model, int32_t list,
                                         const stoker_tensor** tensors, size_t* count);

/* Runs one batch. Of each output, the caller gives `data` and `bytes`, and the call sets the rest.
 * If every output's `data` is NULL, nothing runs, and `bytes` is set to the room that each needs. */
STOKER_API stoker_status stoker_predict(stoker_model* model, const stoker_tensor* inputs, size_t input_count,
                                        stoker_tensor* outputs, size_t output_count);

/* One step, as Keras' train_on_batch. `logs` are as the outputs above. With a `log_count` of 0 they are
 * dropped. */
STOKER_API stoker_status stoker_train_step(stoker_model* model, const stoker_tensor* inputs,
                                           size_t input_count, stoker_tensor* logs, size_t log_count);

/* Writes the model as it is now. If that fails, a file that was there stays whole. */
STOKER_API stoker_status stoker_save(stoker_model* model, const char* path);

/* No other thread may be using it. NULL is allowed. */
STOKER_API void stoker_free(stoker_model* model);

/* Why this thread's latest failed call failed. It lasts until the next one that fails. */
STOKER_API const char* stoker_last_error(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
