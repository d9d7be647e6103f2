/* Fine-tuning behind a C interface, which any language can call. tune.cc implements it. */

#ifndef CONTRAFLOW_EXAMPLES_C_TUNE_H_
#define CONTRAFLOW_EXAMPLES_C_TUNE_H_

#ifdef __cplusplus
extern "C" {
#endif

struct tune_options {
  const char* model; /* a Hugging Face folder or a GGUF file */
  const char* data;
  const char* out;
  unsigned steps;
  unsigned lora_rank; /* 0 trains all weights */
  /* May be null. Returning anything but 0 stops the run, which then saves. */
  int (*on_step)(void* user, unsigned step, double loss);
  void* user;
};

/* Returns null on success. Otherwise it returns a message, which lasts until this thread's next
 * call. */
const char* tune(const struct tune_options* options);

#ifdef __cplusplus
}
#endif

#endif /* CONTRAFLOW_EXAMPLES_C_TUNE_H_ */
