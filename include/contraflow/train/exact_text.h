// Text for a number, by which the settings of two runs can be compared.

#ifndef CONTRAFLOW_TRAIN_EXACT_TEXT_H_
#define CONTRAFLOW_TRAIN_EXACT_TEXT_H_

#include <charconv>
#include <string>

namespace contraflow::detail {

// The shortest text that reads back as the same number, in any locale.
template <class Number>
std::string ExactText(Number value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TRAIN_EXACT_TEXT_H_
