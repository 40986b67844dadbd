#include <fmt/format.h>

#include "codelets/diffraction/scalar.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {

void explain(const Shot& shot, int panel, int fast, int slow, const std::function<void(const ExplainedStep&)>& visit) {
  const Request request{.general_path_only = true};
  validate(shot, request);
  const Detector& detector = shot.detector;
  if (panel < 0 || static_cast<std::size_t>(panel) >= detector.panels.size() || fast < 0 ||
      fast >= detector.panel_width || slow < 0 || slow >= detector.panel_height) {
    throw InputError(fmt::format("panel {}, fast {}, slow {} is outside the detector, which has {} panels of {} x {}",
                                 panel, fast, slow, detector.panels.size(), detector.panel_width,
                                 detector.panel_height));
  }
  const Plan plan = make_plan(shot, request);
  const Scene scene = host_scene(plan, shot);
  const scalar::PixelLanes pixel{scene.panel + panel, 1.0 * fast, 1.0 * slow, true, {0}};
  scalar::each_step<double>(scene, Targets{}, pixel, scene.pass[0], [&](const scalar::Step<double>& step) {
    const BandSource& source = scene.source[step.source];
    const int subpixel = step.ray / scene.layers;
    const int offsets = static_cast<int>(plan.sampling.offsets_deg.size()), blocks = scene.blocks / offsets;
    visit({subpixel % scene.oversample, subpixel / scene.oversample, step.ray % scene.layers,
           static_cast<int>(source.number), step.angle * offsets + step.block / blocks, step.block % blocks,
           step.wavelength, to_vec3(step.index), scene.normalisation, source.moments[0], step.polarization,
           step.solid_angle, step.absorbed, step.scale, step.square, step.lattice, step.diffuse, step.term});
  });
}

}  // namespace ewald::diffraction
