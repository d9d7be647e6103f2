// Every header of the release but train/mpi.h and those in simd/. This file sorts first in the
// program, so each name below has to come from the includes above it.

// NOLINTBEGIN(misc-unused-using-decls)

#include "contraflow/contraflow.h"
namespace released {
namespace cf = contraflow;
}
namespace released::from_contraflow {
using cf::Activate, cf::Activation, cf::AdamWUpdate, cf::Add, cf::AdditiveAttention,
    cf::AdditivePooling, cf::AnyModel, cf::Attention, cf::Batch, cf::BatchSource, cf::BatchedMatMul,
    cf::Cache, cf::CausalConvolution, cf::Communicator, cf::Config, cf::Context, cf::CrossEntropy,
    cf::Dropout, cf::Embedding, cf::Error, cf::Evaluate, cf::Generate, cf::HeadLoss, cf::LayerNorm,
    cf::Linear, cf::MatMul, cf::Mlp, cf::Model, cf::MultiHeadMatMul, cf::Norm, cf::Optimizer,
    cf::Parameters, cf::PoolExecutor, cf::Profile, cf::RMSNorm, cf::RecurrentBlock, cf::RgLru,
    cf::Rope, cf::Schedule, cf::SelfAttention, cf::Softcap, cf::Softmax, cf::Targets, cf::Tensor,
    cf::TokenBatches, cf::Trainer;
}

#include "contraflow/testing.h"
namespace released::from_testing {
using cf::testing::Array, cf::testing::CheckVJP, cf::testing::twin::AdamWUpdate,
    cf::testing::twin::Attention, cf::testing::twin::CrossEntropy, cf::testing::twin::Gelu,
    cf::testing::twin::MatMul, cf::testing::twin::RgLru, cf::testing::twin::RMSNorm;
}

#include "contraflow/testing/twins/model.h"
namespace released::from_twins_model {
using cf::testing::twin::Model;
}

#include "contraflow/train/timing.h"
namespace released::from_timing {
using cf::TimeTraining;
}

#include "contraflow/io.h"
namespace released::from_io {
using cf::io::LoadModel, cf::io::SaveModel;
}

#include "contraflow/io/tokenizer.h"
namespace released::from_tokenizer {
using cf::io::LoadTokenizer, cf::io::Printable;
}

#include "contraflow/io/dataset.h"
namespace released::from_dataset {
using cf::io::LoadDataset;
}

#include "contraflow/io/checkpoint.h"
namespace released::from_checkpoint {
using cf::io::Checkpoint;
}

#include "contraflow/io/memory.h"
namespace released::from_memory {
using cf::io::RequireRoom;
}

#include "contraflow/io/metrics.h"
namespace released::from_metrics {
using cf::io::MetricsLog;
}

#include "contraflow/io/training_job.h"
namespace released::from_training_job {
using cf::io::HoldsResult, cf::io::JobOptions, cf::io::TrainingJob;
}

// NOLINTEND(misc-unused-using-decls)

// The other headers with public names.
#include "contraflow/core/activation.h"
#include "contraflow/core/any_view.h"
#include "contraflow/core/context.h"
#include "contraflow/core/element.h"
#include "contraflow/core/error.h"
#include "contraflow/core/executor.h"
#include "contraflow/core/gradient.h"
#include "contraflow/core/loss.h"
#include "contraflow/core/profile.h"
#include "contraflow/core/random.h"
#include "contraflow/core/rope_frequencies.h"
#include "contraflow/core/segments.h"
#include "contraflow/core/targets.h"
#include "contraflow/core/tensor.h"
#include "contraflow/core/tokens.h"
#include "contraflow/core/view.h"
#include "contraflow/io/load.h"
#include "contraflow/io/printable.h"
#include "contraflow/io/save.h"
#include "contraflow/io/training/job_options.h"
#include "contraflow/io/training/run_folder.h"
#include "contraflow/layers/additive_attention.h"
#include "contraflow/layers/layers.h"
#include "contraflow/layers/linear.h"
#include "contraflow/layers/lora.h"
#include "contraflow/layers/mlp.h"
#include "contraflow/layers/norm.h"
#include "contraflow/layers/norm_kind.h"
#include "contraflow/layers/parameter.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/layers/pass.h"
#include "contraflow/layers/recurrent_block.h"
#include "contraflow/layers/self_attention.h"
#include "contraflow/layers/workspace.h"
#include "contraflow/model/batch.h"
#include "contraflow/model/cache.h"
#include "contraflow/model/config.h"
#include "contraflow/model/generate.h"
#include "contraflow/model/model.h"
#include "contraflow/model/options.h"
#include "contraflow/ops/activation.h"
#include "contraflow/ops/additive_pooling.h"
#include "contraflow/ops/attention.h"
#include "contraflow/ops/batched_matmul.h"
#include "contraflow/ops/causal_convolution.h"
#include "contraflow/ops/cross_entropy.h"
#include "contraflow/ops/dropout.h"
#include "contraflow/ops/elementwise.h"
#include "contraflow/ops/embedding.h"
#include "contraflow/ops/head_loss.h"
#include "contraflow/ops/layer_norm.h"
#include "contraflow/ops/matmul.h"
#include "contraflow/ops/multi_head_matmul.h"
#include "contraflow/ops/ops.h"
#include "contraflow/ops/optimizer.h"
#include "contraflow/ops/rg_lru.h"
#include "contraflow/ops/rms_norm.h"
#include "contraflow/ops/rope.h"
#include "contraflow/ops/softcap.h"
#include "contraflow/ops/softmax.h"
#include "contraflow/testing/array.h"
#include "contraflow/testing/check_gradients.h"
#include "contraflow/testing/gradient_report.h"
#include "contraflow/testing/numerical_gradients.h"
#include "contraflow/testing/twins.h"
#include "contraflow/testing/twins/attention.h"
#include "contraflow/testing/twins/loss.h"
#include "contraflow/testing/twins/optimizer.h"
#include "contraflow/testing/twins/pointwise.h"
#include "contraflow/testing/twins/products.h"
#include "contraflow/testing/twins/recurrence.h"
#include "contraflow/testing/twins/rows.h"
#include "contraflow/train/batch_source.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/evaluate.h"
#include "contraflow/train/optimizer.h"
#include "contraflow/train/schedule.h"
#include "contraflow/train/token_batches.h"
#include "contraflow/train/trainer.h"

// These declare no public name, but they were installed, so a program may include them.
#include "contraflow/core/buffer.h"
#include "contraflow/core/float_mode.h"
#include "contraflow/core/thread_pool.h"
#include "contraflow/io/dataset/corpus.h"
#include "contraflow/io/dataset/jsonl_reader.h"
#include "contraflow/io/dataset/packing.h"
#include "contraflow/io/dataset/sequences.h"
#include "contraflow/io/dataset/text_blocks.h"
#include "contraflow/io/dataset/text_reader.h"
#include "contraflow/io/input_file.h"
#include "contraflow/io/json.h"
#include "contraflow/io/limits.h"
#include "contraflow/io/model_folder/adapter.h"
#include "contraflow/io/model_folder/config_fields.h"
#include "contraflow/io/model_folder/config_reader.h"
#include "contraflow/io/model_folder/config_writer.h"
#include "contraflow/io/model_folder/end_tokens.h"
#include "contraflow/io/model_folder/families.h"
#include "contraflow/io/model_folder/loader.h"
#include "contraflow/io/model_folder/saver.h"
#include "contraflow/io/model_folder/tensor_names.h"
#include "contraflow/io/model_folder/user_parameters.h"
#include "contraflow/io/model_folder/weight_files.h"
#include "contraflow/io/output_file.h"
#include "contraflow/io/safetensors.h"
#include "contraflow/io/tokenizer/added_tokens.h"
#include "contraflow/io/tokenizer/byte_alphabet.h"
#include "contraflow/io/tokenizer/components.h"
#include "contraflow/io/tokenizer/decoding.h"
#include "contraflow/io/tokenizer/end_tokens.h"
#include "contraflow/io/tokenizer/merging.h"
#include "contraflow/io/tokenizer/pipeline.h"
#include "contraflow/io/tokenizer/reader.h"
#include "contraflow/io/tokenizer/rewriting.h"
#include "contraflow/io/tokenizer/splitting.h"
#include "contraflow/io/tokenizer/stage.h"
#include "contraflow/io/tokenizer/vocabulary.h"
#include "contraflow/io/training/loss_chart.h"
#include "contraflow/io/training/run_settings.h"
#include "contraflow/io/utf8.h"
#include "contraflow/layers/adapter.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/layers/open_forward.h"
#include "contraflow/model/block.h"
#include "contraflow/model/ends.h"
#include "contraflow/model/merge_lora.h"
#include "contraflow/model/network.h"
#include "contraflow/model/transformer.h"
#include "contraflow/ops/check.h"
#include "contraflow/testing/twins/scalar.h"
#include "contraflow/train/gradient_exchange.h"
