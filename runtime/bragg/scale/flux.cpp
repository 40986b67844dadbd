#include "runtime/bragg/scale/flux.hpp"

#include <algorithm>
#include <vector>

#include "codelets/bragg/scale/flux.hpp"
#include "codelets/core/error.hpp"

namespace ewald::bragg {

template <class Real>
void submit_flux_normalization(Item& item, std::span<const FluxPart<Real>> parts, const Buffer<double>& flux) {
  std::vector<Buffer<double>> means;
  for (const FluxPart<Real>& part : parts) {
    means.push_back(item.engine().temporary<double>(part.starts.size() - 1, "mean_backgrounds"));
    item.submit<MeanBackgrounds<Real>>({}, part.starts, part.backgrounds, means.back());
  }
  item.submit<RelativeFlux>({}, means, flux);
  std::size_t first_frame = 0;
  for (const FluxPart<Real>& part : parts) {
    item.submit<DivideByFlux<Real>>({first_frame}, part.starts, flux, part.rlp);
    first_frame += part.starts.size() - 1;
  }
}

template <class Real>
std::vector<FluxPart<Real>> lend_in_parts(Item& item, std::span<const std::uint32_t> frame_starts,
                                          const Array<Real>& backgrounds, const Array<Real>& rlp, Cost copies) {
  std::vector<double> sizes(frame_starts.size() - 1);
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = frame_starts[i + 1] - frame_starts[i];
  const double bytes = 3.0 * sizeof(Real) * static_cast<double>(rlp.size());
  std::vector<FluxPart<Real>> parts;
  const Cost whole = Cost::of_bytes(bytes) + copies;
  item.place<DivideByFlux<Real>>(whole, sizes.size());
  for (const Range& frames : item.split(whole, sizes)) {
    const Array<std::uint32_t> starts = item.engine().array<std::uint32_t>(frames.count + 1);
    const std::uint32_t first = frame_starts[frames.first];
    for (std::size_t i = 0; i <= frames.count; ++i) starts[i] = frame_starts[frames.first + i] - first;
    parts.push_back({item.input(starts, "frame_starts"),
                     item.input(backgrounds.slice(first, starts[frames.count]), "background"),
                     item.output(rlp.slice(first, starts[frames.count]), "rlp")});
  }
  return parts;
}

template <class Real>
Future<Array<double>> normalize_flux(Engine& engine, std::span<const std::uint32_t> frame_starts,
                                     const Array<Real>& backgrounds, const Array<Real>& rlp) {
  if (frame_starts.empty() || frame_starts.front() != 0 || !std::is_sorted(frame_starts.begin(), frame_starts.end()) ||
      frame_starts.back() != backgrounds.size() || rlp.size() != backgrounds.size()) {
    throw InputError("the frames' starts must rise from 0 to the number of backgrounds, and of rlp");
  }
  Item item(engine);
  const Cost copies = Cost::of_link(3.0 * sizeof(Real) * static_cast<double>(rlp.size()));
  const std::vector<FluxPart<Real>> parts = lend_in_parts(item, frame_starts, backgrounds, rlp, copies);
  Array<double> flux = engine.array<double>(frame_starts.size() - 1);
  submit_flux_normalization<Real>(item, parts, item.output(flux, "flux"));
  return item.finish([flux] { return Array<double>(flux); });
}

template std::vector<FluxPart<float>> lend_in_parts(Item&, std::span<const std::uint32_t>, const Array<float>&,
                                                    const Array<float>&, Cost);
template std::vector<FluxPart<double>> lend_in_parts(Item&, std::span<const std::uint32_t>, const Array<double>&,
                                                     const Array<double>&, Cost);
template void submit_flux_normalization(Item&, std::span<const FluxPart<float>>, const Buffer<double>&);
template void submit_flux_normalization(Item&, std::span<const FluxPart<double>>, const Buffer<double>&);
template Future<Array<double>> normalize_flux(Engine&, std::span<const std::uint32_t>, const Array<float>&,
                                              const Array<float>&);
template Future<Array<double>> normalize_flux(Engine&, std::span<const std::uint32_t>, const Array<double>&,
                                              const Array<double>&);

}  // namespace ewald::bragg
