#include "runtime/bragg/flux.hpp"

#include <algorithm>
#include <vector>

#include "codelets/bragg/flux.hpp"
#include "codelets/core/error.hpp"

namespace ewald::bragg {

void submit_flux_normalization(Item& item, std::span<const FluxPart> parts, const Buffer<double>& flux) {
  std::vector<Buffer<double>> means;
  for (const FluxPart& part : parts) {
    means.push_back(item.engine().temporary<double>(part.starts.size() - 1, "mean_backgrounds"));
    item.submit<MeanBackgrounds>({}, part.starts, part.backgrounds, means.back());
  }
  item.submit<RelativeFlux>({}, means, flux);
  std::size_t first_frame = 0;
  for (const FluxPart& part : parts) {
    item.submit<DivideByFlux>({first_frame}, part.starts, flux, part.rlp);
    first_frame += part.starts.size() - 1;
  }
}

Future<Array<double>> normalize_flux(Engine& engine, std::span<const std::uint32_t> frame_starts,
                                     const Array<float>& backgrounds, const Array<float>& rlp) {
  if (frame_starts.empty() || frame_starts.front() != 0 || !std::is_sorted(frame_starts.begin(), frame_starts.end()) ||
      frame_starts.back() != backgrounds.size() || rlp.size() != backgrounds.size()) {
    throw InputError("the frames' starts must rise from 0 to the number of backgrounds, and of rlp");
  }
  std::vector<double> sizes(frame_starts.size() - 1);
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = frame_starts[i + 1] - frame_starts[i];
  Item item(engine);
  const double bytes = 12.0 * static_cast<double>(rlp.size());
  std::vector<FluxPart> parts;
  for (const Range& frames : item.split(Cost::of_bytes(bytes) + Cost::of_link(bytes), sizes)) {
    const Array<std::uint32_t> starts = engine.array<std::uint32_t>(frames.count + 1);
    const std::uint32_t first = frame_starts[frames.first];
    for (std::size_t i = 0; i <= frames.count; ++i) starts[i] = frame_starts[frames.first + i] - first;
    parts.push_back({item.input(starts, "frame_starts"),
                     item.input(backgrounds.slice(first, starts[frames.count]), "background"),
                     item.output(rlp.slice(first, starts[frames.count]), "rlp")});
  }
  Array<double> flux = engine.array<double>(sizes.size());
  submit_flux_normalization(item, parts, item.output(flux, "flux"));
  return item.finish([flux] { return Array<double>(flux); });
}

}  // namespace ewald::bragg
