#include <fmt/core.h>

#include <boost/optional.hpp>

#include "codelets/core/error.hpp"
#include "drivers/cli/driver.hpp"
#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/reflections/factor_files.hpp"
#include "runtime/workflow/core_seconds.hpp"

namespace ewald::density {
namespace {

constexpr char usage[] = R"(
Computes the structure factors of a PDB or mmCIF model.

  ewald-density MODEL --d-min Å [--csv FILE] [--mtz FILE] [--map FILE] [--energy EV] [--solvent]
)";

struct Options {
  boost::optional<double> d_min, energy, k_sol, b_sol;
  bool solvent = false;
  std::string csv, mtz, map;

  Settings settings() const {
    if (!d_min) throw InputError("give the resolution in Å with --d-min");
    Settings settings{*d_min};
    if (energy) settings.energy_ev = *energy;
    const BulkSolvent usual;
    if (solvent || k_sol || b_sol) settings.solvent = {k_sol.value_or(usual.density), b_sol.value_or(usual.b_factor)};
    settings.validate();
    return settings;
  }
};

int compute(cli::Run& run, const Options& options) {
  if (run.arguments().size() != 1) throw InputError(fmt::format("give one model, not {}", run.arguments().size()));
  const std::string& path = run.arguments()[0];
  const Settings settings = options.settings();
  run.input(path);
  const auto output = [&](const std::string& name, FileKind kind) {
    return name.empty() ? nullptr : &run.output(name, kind);
  };
  const OutputFile* const csv = output(options.csv, FileKind::factors_csv);
  const OutputFile* const mtz = output(options.mtz, FileKind::calculated_mtz);
  const OutputFile* const map = output(options.map, FileKind::map);

  const Structure structure = read_model(path);
  run.expect([&](double) { return workflow::core_seconds(structure, settings); });
  StructureFactors factors;
  try {
    const Calculator calculator(run.engine(), structure.cell, structure.space_group, settings);
    run.measure([&] { factors = calculator.compute(structure.atoms).get(); });
  } catch (const InputError& error) {
    throw InputError(path + ": " + error.what());
  }
  run.say(fmt::format("{} atoms in {}: {} reflections to {} Å, F(000) = {:.1f}", structure.atoms.size(),
                      structure.space_group.name(), factors.hkl.size(), settings.d_min, factors.f000));
  if (csv != nullptr) csv->write([&](std::ostream& out) { write_csv(out, structure, factors); });
  if (mtz != nullptr) mtz->write([&](std::ostream& out) { write_mtz(out, structure, settings, factors); });
  if (map != nullptr) map->write([&](std::ostream& out) { write_map(out, structure, factors); });
  return 0;
}

}  // namespace
}  // namespace ewald::density

int main(int argc, char** argv) {
  namespace po = ewald::cli::po;
  ewald::density::Options options;
  ewald::cli::Program program{"ewald-density", ewald::density::usage};
  auto add = program.options.add_options();
  add("d-min", po::value(&options.d_min)->value_name("Å"), "the resolution");
  add("csv", po::value(&options.csv)->value_name("FILE"), "write h, k, l and the real and imaginary parts");
  add("mtz", po::value(&options.mtz)->value_name("FILE"), "write amplitudes and phases");
  add("map", po::value(&options.map)->value_name("FILE"), "write the electron density as a CCP4 map");
  add("energy", po::value(&options.energy)->value_name("EV"), "add f' and f'' at this photon energy");
  add("solvent", po::bool_switch(&options.solvent), "add a flat bulk solvent");
  add("k-sol", po::value(&options.k_sol)->value_name("E/Å³"), "its density (default: 0.35); implies --solvent");
  add("b-sol", po::value(&options.b_sol)->value_name("Å²"), "its B factor (default: 46); implies --solvent");
  return ewald::cli::run_program(program, argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::density::compute(run, options); });
}
