#include <gemmi/mtz.hpp>

#include "drivers/formats/merged_output.hpp"

namespace ewald::formats {

std::string format_mtz(std::span<const bragg::MergedReflection> reflections, const bragg::MergeSettings& settings,
                       double wavelength) {
  const model::UnitCell cell = settings.space_group.symmetrized(settings.cell);
  gemmi::Mtz mtz(true);
  mtz.title = "Merged by Ewald";
  mtz.history = {"From ewald-merge, MTZ layout 1"};
  mtz.spacegroup = gemmi::find_spacegroup_by_name(settings.space_group.name());
  mtz.add_dataset("ewald").wavelength = wavelength;
  mtz.set_cell_for_all({cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma});
  mtz.sort_order = {1, 2, 3, 0, 0};
  constexpr std::array<std::pair<const char*, char>, 6> columns{
      {{"IMEAN", 'J'}, {"SIGIMEAN", 'Q'}, {"I(+)", 'K'}, {"SIGI(+)", 'M'}, {"I(-)", 'K'}, {"SIGI(-)", 'M'}}};
  const std::size_t width = settings.anomalous ? 6 : 2;
  for (std::size_t i = 0; i < width; ++i) mtz.add_column(columns[i].first, columns[i].second, -1, -1, false);

  std::vector<float> rows;
  for (auto r = reflections.begin(); r != reflections.end();) {
    const model::Miller hkl = r->hkl;
    std::array<double, 6> values{0, 0, NAN, NAN, NAN, NAN};
    double weights = 0;
    for (; r != reflections.end() && r->hkl == hkl; ++r) {
      const double weight = 1 / (r->sigma * r->sigma);
      weights += weight;
      values[0] += weight * r->intensity;
      for (const bool is_mate : {false, true}) {
        if (is_mate != r->is_friedel_mate && !settings.space_group.is_centric(hkl)) continue;
        values[is_mate ? 4 : 2] = r->intensity;
        values[is_mate ? 5 : 3] = r->sigma;
      }
    }
    values[0] /= weights;
    values[1] = 1 / std::sqrt(weights);
    rows.insert(rows.end(), hkl.begin(), hkl.end());
    rows.insert(rows.end(), values.begin(), values.begin() + width);
  }
  mtz.set_data(rows.data(), rows.size());
  std::string bytes;
  mtz.write_to_string(bytes);
  return bytes;
}

}  // namespace ewald::formats
