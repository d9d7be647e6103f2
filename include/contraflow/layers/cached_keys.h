// Puts a decoding step's keys and values into the cache, and finds those that it attends to.

#ifndef CONTRAFLOW_LAYERS_CACHED_KEYS_H_
#define CONTRAFLOW_LAYERS_CACHED_KEYS_H_

#include <algorithm>
#include <cstddef>

#include "contraflow/layers/frame.h"
#include "contraflow/layers/layer_cache.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow::detail {

struct KeysAndValues {
  AnyView k, v;

  KeysAndValues Rows(size_t begin, size_t count) const {
    return {k.Rows(begin, count), v.Rows(begin, count)};
  }
  void CopyTo(Context& ctx, const KeysAndValues& to) const {
    Copy(ctx, k, to.k);
    Copy(ctx, v, to.v);
  }
};

// Calls `visit(rows of the cache, how many positions come before them)` for `count` positions of a
// sequence, in one run or two.
void ForRingRuns(const KeyValueCache& cache, size_t sequence, size_t first, size_t count,
                 const auto& visit) {
  for (size_t done = 0; done < count;) {
    const size_t row = (first + done) % cache.room, run = std::min(count - done, cache.room - row);
    visit(KeysAndValues{cache.keys, cache.values}.Rows(sequence * cache.room + row, run), done);
    done += run;
  }
}

// For each sequence with new tokens, what is still in the window and then `fresh`, in order.
inline KeysAndValues Unrolled(const Pass& pass, const DecodingStep& step, KeyValueCache& cache,
                              const KeysAndValues& fresh) {
  size_t rows = 0;
  for (size_t s = 0; s < cache.segments.size(); ++s) {
    const size_t added = pass.segments[s].length;
    cache.segments[s] = {rows, added == 0 ? 0 : std::min(step.lengths[s], cache.room - 1) + added};
    rows = cache.segments[s].end();
  }
  const Frame frame(pass, rows);
  const KeysAndValues all = {frame.Keep(fresh.k.cols(), {.type = cache.keys.type()}),
                             frame.Keep(fresh.v.cols(), {.type = cache.keys.type()})};
  for (size_t s = 0; s < cache.segments.size(); ++s) {
    const Segment added = pass.segments[s], to = cache.segments[s];
    const size_t past = to.length - added.length;
    ForRingRuns(cache, s, step.lengths[s] - past, past, [&](const KeysAndValues& run, size_t at) {
      run.CopyTo(pass.ctx, all.Rows(to.begin + at, run.k.rows()));
    });
    fresh.Rows(added.begin, added.length).CopyTo(pass.ctx, all.Rows(to.begin + past, added.length));
  }
  return all;
}

// The result's sequences are `cache.segments`. A lone query sees all of a full ring, in any order.
// Several that pass its end would overwrite keys that the first still needs, so they get a copy.
inline KeysAndValues ExtendCache(const Pass& pass, const DecodingStep& step, KeyValueCache& cache,
                                 const KeysAndValues& fresh) {
  bool in_place = true;
  for (size_t s = 0; s < cache.segments.size(); ++s) {
    const size_t added = pass.segments[s].length, length = step.lengths[s] + added;
    in_place &= added <= 1 || length <= cache.room;
    cache.segments[s] = {s * cache.room, std::min(length, cache.room)};
  }
  const KeysAndValues seen =
      in_place ? KeysAndValues{cache.keys, cache.values} : Unrolled(pass, step, cache, fresh);
  for (size_t s = 0; s < cache.segments.size(); ++s) {
    const Segment added = pass.segments[s];
    const size_t kept = std::min(added.length, cache.room), passed = added.length - kept;
    ForRingRuns(cache, s, step.lengths[s] + passed, kept, [&](const KeysAndValues& run, size_t at) {
      fresh.Rows(added.begin + passed + at, run.k.rows()).CopyTo(pass.ctx, run);
    });
  }
  return seen;
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_LAYERS_CACHED_KEYS_H_
