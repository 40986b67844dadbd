// The density system's API: from the atoms of a crystal to its structure factors.
#pragma once

#include <complex>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::density {

inline constexpr std::size_t max_atoms = 10'000'000;
inline constexpr double b_per_u = 8 * pi * pi;

/// A neutral atom. Vectors and tensors are in the Cartesian frame of UnitCell::axes.
struct Atom {
  int atomic_number = 6;  // 1 to 98.
  Vec3 position;          // Å
  double occupancy = 1;
  double b_factor = 0;    // Å²; not used if there is a tensor.
  std::optional<Mat3> u;  // The anisotropic displacement tensor, in Å².

  /// Throws InputError with the cause.
  void validate() const;
};

/// The asymmetric unit. An atom on a special position counts once for each operation, so its occupancy must allow for
/// that, as in the Protein Data Bank.
struct Structure {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  std::vector<Atom> atoms;
};

struct BulkSolvent {
  double density = 0.35;  // Electrons / Å³
  double b_factor = 46;   // Å²
};

enum class Summation {
  fft,       // To 5e-5, in single precision.
  direct,    // Exact and smooth, in a time that grows as atoms times reflections.
  automatic  // Direct up to max_direct_terms.
};
/// Atoms times reflections times operations: a few milliseconds on one core.
inline constexpr double max_direct_terms = 1e5;

struct Settings {
  double d_min = 0;                    // Å
  std::optional<double> energy_ev;     // Adds f' and f'' at this photon energy.
  std::optional<BulkSolvent> solvent;  // Adds a flat solvent around the atoms.
  Summation summation = Summation::fft;

  /// Throws InputError.
  void validate() const;
};

/// In electrons, with exp(+2πi h·x).
struct StructureFactors {
  /// The CCP4 asymmetric unit up to d_min in rising order, without 0 0 0 and the systematic absences.
  Array<model::Miller> hkl;
  Array<std::complex<double>> plus;   // F(h)
  Array<std::complex<double>> minus;  // F(-h). Empty without an energy; it is then the conjugate of F(h).
  double f000 = 0;                    // Its real part.
};

/// The derivatives of a loss by one atom's numbers.
struct AtomGradient {
  Vec3 position;
  double occupancy = 0;
  double b_factor = 0;  // For an atom with a tensor, by an isotropic B factor that is added to it.
};

/// Holds what depends only on the cell, the symmetry and the settings, so that atoms which move cost less.
class Calculator {
 public:
  /// Throws InputError.
  Calculator(Engine& engine, const model::UnitCell& cell, const model::SpaceGroup& space_group,
             const Settings& settings);

  /// Does not wait, and is done with the atoms on return. Any number of threads may call it at once. Throws InputError.
  Future<StructureFactors> compute(std::span<const Atom> atoms) const;

  /// The same for the backward pass. The weights are a loss's derivatives by StructureFactors::plus and minus, each as
  /// ∂/∂Re + i ∂/∂Im. `by_minus` may be empty. The solvent's mask counts as fixed.
  Future<std::vector<AtomGradient>> backward(std::span<const Atom> atoms, std::span<const std::complex<double>> by_plus,
                                             std::span<const std::complex<double>> by_minus = {}) const;

  /// As in every result.
  Array<model::Miller> hkl() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace ewald::density
