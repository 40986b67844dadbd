#include "drivers/formats/observation_input.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <tuple>

#include "codelets/core/error.hpp"
#include "drivers/formats/text_table.hpp"

namespace ewald::formats {
namespace {

/// ewald-integrate lists a frame's crystals one after another, each in the order of its indices.
std::vector<std::uint32_t> crystal_sizes(std::span<const bragg::Hkl> hkl) {
  std::vector<std::uint32_t> sizes{1};
  for (std::size_t i = 1; i < hkl.size(); ++i) {
    if (std::tie(hkl[i].h, hkl[i].k, hkl[i].l) <= std::tie(hkl[i - 1].h, hkl[i - 1].k, hkl[i - 1].l))
      sizes.push_back(0);
    ++sizes.back();
  }
  if (sizes.size() > 8 || *std::min_element(sizes.begin(), sizes.end()) < 10)
    return {static_cast<std::uint32_t>(hkl.size())};
  return sizes;
}

}  // namespace

ObservationInput open_csv_input(const std::filesystem::path& file) {
  const auto table = std::make_shared<const TextTable>(
      file, TextTable::Columns{.known = {"frame", "h", "k", "l", "intensity", "sigma", "i_prf", "sigma_prf", "i_sum",
                                         "sigma_sum", "background", "rlp", "partiality", "dpsi", "phi"},
                               .ignore_others = true,
                               .allow_missing = true});
  if (table->has("phi")) table->fail("its phi column marks a rotation sweep, and only stills are supported");
  const std::vector<int> frames = table->integers("frame");
  const auto order = std::make_shared<std::vector<std::uint32_t>>(table->rows());
  std::iota(order->begin(), order->end(), 0);
  std::stable_sort(order->begin(), order->end(),
                   [&](std::uint32_t a, std::uint32_t b) { return frames[a] < frames[b]; });

  std::vector<bragg::Hkl> hkl(table->rows());
  for (const auto& [name, member] : {std::pair{"h", &bragg::Hkl::h}, {"k", &bragg::Hkl::k}, {"l", &bragg::Hkl::l}}) {
    const std::vector<int> values = table->integers(name);
    for (std::size_t i = 0; i < hkl.size(); ++i) {
      const int value = values[(*order)[i]];
      if (value < -INT16_MAX || value > INT16_MAX)
        table->fail((*order)[i], name, "an index must lie within 32767 of zero");
      hkl[i].*member = static_cast<std::int16_t>(value);
    }
  }

  ObservationInput input;
  for (std::size_t first = 0, end = 0; first < hkl.size(); first = end) {
    const int frame = frames[(*order)[first]];
    while (end < hkl.size() && frames[(*order)[end]] == frame) ++end;
    const std::vector<std::uint32_t> sizes = table->has("dpsi") ? crystal_sizes({&hkl[first], end - first})
                                                                : std::vector{static_cast<std::uint32_t>(end - first)};
    for (std::size_t i = 0; i < sizes.size(); ++i) input.crystals.push_back({frame, sizes[i], i > 0});
  }
  input.read_hkl = [hkl = std::move(hkl)](std::span<bragg::Hkl> out) {
    std::copy(hkl.begin(), hkl.end(), out.begin());
  };

  const std::string kind = table->has("intensity") ? ""
                           : table->has("i_prf")   ? "_prf"
                           : table->has("i_sum")   ? "_sum"
                                                   : "";
  const std::string names[] = {
      kind.empty() ? "intensity" : "i" + kind, "sigma" + kind, "background", "rlp", "partiality", "dpsi"};
  for (int column = 0; column < ObservationInput::column_count; ++column) {
    if (column > ObservationInput::sigma && !table->has(names[column])) continue;
    const std::vector<double>& values = table->reals(names[column]);
    for (std::size_t row = 0; row < values.size(); ++row) {
      const bool is_signed = column != ObservationInput::sigma && column != ObservationInput::rlp &&
                             column != ObservationInput::partiality;
      if (values[row] < 0 && !is_signed) table->fail(row, names[column], "it must not be negative");
    }
    input.read[column] = [table, order, &values](std::span<float> out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<float>(values[(*order)[i]]);
    };
  }
  return input;
}

bragg::Observations read_observations(Engine& engine, std::span<const ObservationInput> inputs) {
  bragg::Observations all;
  std::size_t size = 0;
  for (const ObservationInput& input : inputs) {
    size += input.size();
    all.crystals.insert(all.crystals.end(), input.crystals.begin(), input.crystals.end());
  }
  if (size > bragg::most_observations) throw InputError("there are more than 2^31 observations");
  all.hkl = engine.array<bragg::Hkl>(size);
  const std::array columns{&all.intensity, &all.sigma, &all.background, &all.rlp, &all.partiality, &all.dpsi};
  constexpr std::array<float, columns.size()> neutral{NAN, NAN, NAN, 1, 1, 0};
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (std::any_of(inputs.begin(), inputs.end(),
                    [c](const ObservationInput& input) { return input.read[c] != nullptr; })) {
      *columns[c] = engine.array<float>(size);
    }
  }
  std::size_t first = 0;
  for (const ObservationInput& input : inputs) {
    const std::size_t count = input.size();
    if (count == 0) continue;
    input.read_hkl(all.hkl.span().subspan(first, count));
    for (std::size_t c = 0; c < columns.size(); ++c) {
      if (input.read[c]) {
        input.read[c](columns[c]->span().subspan(first, count));
      } else if (!columns[c]->empty()) {
        std::fill_n(columns[c]->data() + first, count, neutral[c]);
      }
    }
    first += count;
  }
  return all;
}

}  // namespace ewald::formats
