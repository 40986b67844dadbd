#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {

double core_seconds(Shot shot, const Request& request, const TableSizes& sizes) {
  constexpr double usual_laue_order = 12;  // Haloes without a point group of their own take the table's.
  const auto table = std::make_shared<StructureFactors::State>();
  table->atoms = sizes.heavy_atoms;
  table->operations = {Mat3{}};
  shot.structure_factors = StructureFactors(table);
  const Request pixels_alone{
      .parameters = request.parameters, .curvatures = request.curvatures, .means = request.means};
  validate(shot, pixels_alone);
  const Plan plan = make_plan(shot, pixels_alone);
  const Cost cost = sizes.listed_pixels ? plan.cost_of_bright_pixel * static_cast<double>(*sizes.listed_pixels)
                                        : plan.cost_of_pixel * static_cast<double>(shot.pixel_count());
  return cost.cpu * (shot.diffuse && shot.diffuse->operations.empty() ? usual_laue_order : 1);
}

}  // namespace ewald::diffraction
