// Between the library's models and the dataclasses of ewald/_models.py. What comes from Python is validated.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "drivers/python/values.hpp"
#include "runtime/density/density.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/model/verdict.hpp"

namespace ewald::python {

void read(const Argument& given, model::Beam& beam);
void read(const Argument& given, model::Crystal& crystal);
void read(const Argument& given, model::Rectangle& box);
void read(const Argument& given, model::SpotModel::Line& line);
void read(const Argument& given, model::Sweep& scan);
nb::object to_python(const model::Beam& beam);
nb::object to_python(const model::Crystal& crystal);
nb::object to_python(const model::Sweep& scan);
nb::object to_python(const model::Verdict& verdict);

/// Experiments and frames share their detector, which may be large, so this converts a run of the same one once.
class Detectors {
 public:
  std::shared_ptr<const model::Detector> from_python(const Argument& given);
  nb::object to_python(const std::shared_ptr<const model::Detector>& detector);

 private:
  nb::object object_ = nb::none();
  std::shared_ptr<const model::Detector> detector_;
};

/// Those of a text table have no detector, and only merging takes them.
model::Experiment experiment_from(const Argument& given);
std::vector<model::Experiment> experiments_from(const Argument& given, bool need_detectors = true);
nb::list to_python(std::span<const model::Experiment> experiments);
/// An ewald.Experiments, which makes the dataclasses only if they are looked at. Most pass straight to the next step.
nb::object unconverted(std::vector<model::Experiment> experiments);

/// From an ewald.Structure. It is in structures.cpp.
density::Structure structure_from(nb::handle structure);

}  // namespace ewald::python
