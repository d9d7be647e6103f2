/* A C program that trains until the loss is low enough: tune_from_c MODEL DATA OUT. */

#include <stdio.h>

#include "tune.h"

static int on_step(void* goal, unsigned step, double loss) {
  printf("step %u, loss %.3f\n", step, loss);
  return loss < *(double*)goal;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: tune_from_c MODEL DATA OUT\n", stderr);
    return 2;
  }
  double goal = 4;
  const struct tune_options options = {.model = argv[1],
                                       .data = argv[2],
                                       .out = argv[3],
                                       .steps = 200,
                                       .on_step = on_step,
                                       .user = &goal};
  const char* error = tune(&options);
  if (error != NULL) fprintf(stderr, "%s\n", error);
  return error != NULL;
}
