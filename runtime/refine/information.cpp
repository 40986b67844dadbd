#include "runtime/refine/information.hpp"

namespace ewald::refine {

ShotInformation information_of(const ModelledBoxes& boxes, const Values& values, ForEachBox wanted) {
  Engine& engine = boxes.shared().engine;
  const auto size_if = [&](ForEachBox part) { return wanted == part ? boxes.boxes().size() : 0; };
  ShotInformation found{{},
                        engine.array<double>(size_if(ForEachBox::intensity)),
                        engine.array<BoxCouplings>(size_if(ForEachBox::couplings)),
                        boxes.model.spot_jacobian(values)};
  const Array<SpotVector> total = engine.array<SpotVector>(spot_input::count);
  Item item(engine);
  boxes.submit<SpotInformation>(item, values, item.output(total, "information"),
                                item.output(found.of_intensities, "information"),
                                item.output(found.couplings, "information"));
  item.finish().get();

  std::array<SpotVector, value::count> by_one_value{};
  for (int row = 0; row < spot_input::count; ++row) {
    const Values entries = found.jacobian.by_values(total[row]);
    for (int i = 0; i < value::count; ++i) by_one_value[i][row] = entries[i];
  }
  const Values& sigmas = boxes.model.sigmas();
  for (int i = 0; i < value::count; ++i) {
    found.shot.own[i] = found.jacobian.by_values(by_one_value[i]);
    found.shot.own[i][i] += sigmas[i] > 0 ? 1 / (sigmas[i] * sigmas[i]) : 1;
  }
  found.shot.photons = total[spot_input::log_strength][spot_input::log_strength];
  return found;
}

}  // namespace ewald::refine
