// Forced into what clang 14 compiles. It instantiates constexpr members at once, and so fails on a std::vector of a
// type that is completed later, as in gemmi's CIF documents.
#pragma once

#include <memory>
#include <string>

#pragma push_macro("_GLIBCXX20_CONSTEXPR")
#undef _GLIBCXX20_CONSTEXPR
#define _GLIBCXX20_CONSTEXPR
#define __fill_a1 fill_bits  // Declared as constexpr before. std::fill on bits only loses a short cut.
#include <vector>
#undef __fill_a1
#pragma pop_macro("_GLIBCXX20_CONSTEXPR")
