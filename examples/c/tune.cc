// The C interface of tune.h. No exception may cross it.

#include "tune.h"

#include <exception>
#include <string>

#include "contraflow/io/training_job.h"

namespace cf = contraflow;

const char* tune(const tune_options* options) {
  try {
    cf::Context ctx;
    cf::io::TrainingJob job(ctx, {.model = options->model,
                                  .data = options->data,
                                  .out = options->out,
                                  .lora = {.rank = options->lora_rank},
                                  .steps = options->steps});
    const auto on_step = [&](const cf::StepReport& report) {
      if (options->on_step == nullptr || report.step == 0) return;
      if (options->on_step(options->user, static_cast<unsigned>(report.step), report.loss.mean()) !=
          0)
        job.RequestStop();
    };
    job.Run({.on_step = on_step});
    return nullptr;
  } catch (const std::exception& error) {
    thread_local std::string message;
    message = error.what();
    return message.c_str();
  }
}
