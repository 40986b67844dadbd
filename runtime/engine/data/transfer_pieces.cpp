#include "runtime/engine/transfer_pieces.hpp"

#include <algorithm>
#include <vector>

#include "codelets/common/pieces.hpp"
#include "runtime/engine/placement/grain.hpp"
#include "runtime/engine/session/device.hpp"

namespace ewald {
namespace {

/// A core copies this many doubles in about ten times what a task costs.
constexpr std::size_t shortest_piece = std::size_t{1} << 17;
/// Submitting and sending more pieces costs more than their cores gain.
constexpr std::size_t max_pieces = 4;

std::vector<Range> pieces_of(const Engine& engine, std::span<const double> values) {
  const Workers workers = engine.workers();
  const auto cores = static_cast<std::size_t>(workers.cpu) + workers.host_only;
  const std::size_t count = std::min({values.size() / shortest_piece, cores, max_pieces});
  const bool is_shared = count > 1 && workers.cuda > 0 && !detail::device_of(values.data());
  return split_evenly(values.size(), is_shared ? count : 1);
}

}  // namespace

Buffer<double> gather_in_pieces(Item& item, std::span<const double> source, std::string_view name) {
  const std::vector<Range> ranges = pieces_of(item.engine(), source);
  if (ranges.size() <= 1) return gather<double, double>(item, {source.data(), source.size()}, name);
  std::vector<Buffer<double>> pieces;
  for (const Range& range : ranges) {
    pieces.push_back(item.engine().temporary<double>(range.count, name));
    item.submit_near<GatherPiece>(source.data(), source.subspan(range.first, range.count), pieces.back());
  }
  Buffer<double> whole = item.engine().temporary<double>(source.size(), name);
  item.submit<Concatenate>({}, pieces, whole);
  return whole;
}

void scatter_in_pieces(Item& item, const Buffer<double>& dense, std::span<double> target) {
  const std::vector<Range> ranges = pieces_of(item.engine(), target);
  if (ranges.size() <= 1 || dense.size() != target.size()) {
    return scatter(item, dense, Strided<double>{target.data(), target.size()});
  }
  for (const Range& range : ranges) {
    item.submit_near<ScatterPiece>(target.data(), {target.subspan(range.first, range.count), range.first}, dense);
  }
}

}  // namespace ewald
