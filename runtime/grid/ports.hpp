// A caller's matrices and grids in a graph, whether they are the engine's arrays or memory of the caller's own.
#pragma once

#include <span>
#include <string_view>

#include "runtime/engine/item.hpp"
#include "runtime/engine/transfer_pieces.hpp"

namespace ewald::grid {

class Source {
 public:
  explicit Source(const Array<double>& array) : array_(array), values_(array.span()) {}
  explicit Source(std::span<const double> own) : values_(own) {}

  std::size_t size() const { return values_.size(); }
  /// Whether each `read` copies the values.
  bool is_gathered() const { return array_.empty(); }
  Buffer<const double> read(Item& item, Range part, std::string_view name) const {
    if (!array_.empty()) return item.input(array_.slice(part.first, part.count), name);
    return gather_in_pieces(item, values_.subspan(part.first, part.count), name);
  }

 private:
  Array<double> array_;
  std::span<const double> values_;
};

class Target {
 public:
  explicit Target(const Array<double>& array) : array_(array), values_(array.span()) {}
  explicit Target(std::span<double> own) : values_(own) {}

  std::size_t size() const { return values_.size(); }
  /// The buffer for a part, which goes to `close` after the last task that writes it.
  Buffer<double> open(Item& item, Range part, std::string_view name) const {
    if (!array_.empty()) return item.output(array_.slice(part.first, part.count), name);
    return item.engine().temporary<double>(part.count, name);
  }
  void close(Item& item, Range part, const Buffer<double>& buffer) const {
    if (array_.empty()) scatter_in_pieces(item, buffer, values_.subspan(part.first, part.count));
  }

 private:
  Array<double> array_;
  std::span<double> values_;
};

}  // namespace ewald::grid
