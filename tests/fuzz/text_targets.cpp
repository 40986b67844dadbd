#include "runtime/engine/session/environment.hpp"
#include "runtime/engine/stored_models.hpp"
#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/runs/settings_file.hpp"
#include "runtime/io/text/text_table.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

EWALD_FUZZ_TARGET(table) {
  const bool is_lenient = bytes.size() % 2 == 0;
  const TextTable table(as_file(bytes), {{"h", "k", "energy_eV", "weight"}, {"scale_"}, is_lenient, is_lenient});
  for (const std::string& name : table.names()) {
    if (table.reals(name).size() != table.rows()) throw std::logic_error("the columns differ in length");
  }
  if (table.has("h")) table.integers("h");
}

EWALD_FUZZ_TARGET(compressed) {
  constexpr std::size_t limit = 1 << 20;
  if (io::read_decompressed(as_file(bytes), limit).size() > limit) throw std::logic_error("the limit did not hold");
}

EWALD_FUZZ_TARGET(space_group) {
  const model::SpaceGroup group =
      bytes.starts_with("hall ") ? model::SpaceGroup::from_hall(bytes.substr(5)) : model::SpaceGroup::from_name(bytes);
  if (model::SpaceGroup::from_hall(group.hall()).number() != group.number()) throw std::logic_error("it has changed");
}

EWALD_FUZZ_TARGET(expt) { io::read_expt(as_file(bytes)); }

EWALD_FUZZ_TARGET(geom) {
  const model::Experiment still = io::GeomFile(as_file(bytes)).experiment(model::Beam());
  for (const model::Panel& panel : still.detector->panels) {
    for (const model::Rectangle& r : panel.mask) {
      if (r.x0 < 0 || r.y0 < 0 || r.x1 > panel.width || r.y1 > panel.height)
        throw std::logic_error("a mask leaves its panel");
    }
  }
}

EWALD_FUZZ_TARGET(atoms) { density::read_model(as_file(bytes)); }

EWALD_FUZZ_TARGET(settings) {
  EngineOptions options;
  io::fill_from_settings(as_file(bytes), options);
}

EWALD_FUZZ_TARGET(stored_models) {
  const std::filesystem::path file = as_file(bytes);
  detail::ScopedEnvironment environment;
  environment.set("EWALD_CACHE", file.parent_path().string());
  rename(file, load_models("fuzz").file);
  const StoredModels models = load_models("fuzz");
  if (!models.problem.empty() && !models.factors.empty()) throw std::logic_error("a damaged file is in use");
}

}  // namespace
}  // namespace ewald::fuzz
