// Apart from the tests of core, which do not all build for Windows, where this one matters most.

#include "contraflow/core/alarm.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace contraflow::test {
namespace {

bool Reaches(const std::atomic<uint32_t>& count, uint32_t goal) {
  const auto hung = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (count < goal && std::chrono::steady_clock::now() < hung) std::this_thread::yield();
  return count >= goal;
}

TEST(Alarm, WakesAThreadThatIsJustFallingAsleep) {
  detail::Alarm alarm{0};
  std::atomic<uint32_t> woken = 0;
  std::atomic<bool> stopping = false;
  std::thread sleeper([&] {
    for (; !stopping; ++woken) alarm.wait(woken);
  });
  const auto ring = [&] {
    ++alarm;
    alarm.notify_all();
  };
  for (uint32_t round = 0; round < 20'000 && !HasFailure(); ++round) {
    // Each delay meets the sleeper at another point of its wait.
    for (uint32_t delay = round % 8; delay > 0; --delay) std::this_thread::yield();
    ring();
    EXPECT_TRUE(Reaches(woken, round + 1)) << "in round " << round;
  }
  stopping = true;
  ring();
  sleeper.join();
}

}  // namespace
}  // namespace contraflow::test
