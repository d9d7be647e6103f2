// `contraflow eval` and `contraflow grad`: the loss over whole files, and its gradient.

#ifndef CONTRAFLOW_APPS_TRAINER_EVALUATE_H_
#define CONTRAFLOW_APPS_TRAINER_EVALUATE_H_

#include <cmath>

#include "contraflow/io/evaluation_job.h"
#include "loading.h"
#include "outcome.h"

namespace cli {

inline Outcome Evaluate(cf::Context& ctx, const Flags& flags) {
  cf::io::EvaluationJob job(ctx, flags.job);
  const cf::io::JobPlan& plan = job.plan();
  if (Leads(flags)) {
    Warn(flags, plan.warnings);
    WarnOfLostExamples(flags, plan.examples_cut, plan.examples_skipped, plan.length);
  }
  const auto [loss, figures] = job.Run();
  if (Leads(flags)) {
    if (!std::isfinite(loss.mean()))
      Warn(flags, "the loss is not finite; the model's weights may have diverged");
    Print(flags, "loss ", Formatted("%.6f", loss.mean()), " over ", loss.tokens, " ",
          UnitOfLoss(flags), Listed(figures, ", "));
  }
  Json json = figures;
  json.update({{"loss", loss.mean()}, {"tokens", loss.tokens}});
  return {json};
}

}  // namespace cli

#endif  // CONTRAFLOW_APPS_TRAINER_EVALUATE_H_
