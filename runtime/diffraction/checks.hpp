// The vocabulary of refusals. Each throws InputError with the key, or RowError for a row of a list.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/diffraction/model.hpp"

namespace ewald::diffraction {

struct Place {
  Place(const char* key) : name(key) {}
  Place(const std::string& key) : name(key) {}
  Place(RowError::List in, std::size_t at, std::string_view what) : name(what), list(in), row(at) {}

  std::string_view name;
  std::optional<RowError::List> list;
  std::size_t row = 0;
};

enum class Rule { finite, not_negative, positive };

[[noreturn]] void refuse(const Place& place, const std::string& cause);

/// Also refuses magnitudes so extreme that products of them would overflow.
void check(const Place& place, double value, Rule rule = Rule::finite);
void check(const Place& place, Vec3 value, Rule rule = Rule::finite);
void check_count(const Place& place, double count, double least, double most);
void check_direction(const Place& place, Vec3 direction);
void check_rotation(const Place& place, const Mat3& matrix);
void check_operations(const Place& place, const std::vector<Mat3>& operations);

}  // namespace ewald::diffraction
