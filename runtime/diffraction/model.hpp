// The small parts of a shot. Names, units and defaults are those of the case file's keys (docs/simulate.md).
#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codelets/core/error.hpp"
#include "codelets/core/linear.hpp"
#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

/// λ in Å is this over the energy in eV.
inline constexpr double angstrom_electronvolts = 12398.419843320026;
inline constexpr double electron_radius_squared = 7.94079248018965e-30;  // m²

struct Source {
  double wavelength = 1;
  double weight = 1;
  std::optional<Vec3> direction;  // By default the beam's.
  int channel = 0;
  std::optional<std::complex<double>> anomalous;  // f′ + i f″ of the heavy atoms.
  std::array<std::optional<std::complex<double>>, 2> anomalous_directions;
};

struct Beam {
  std::vector<Source> sources;
  Vec3 direction{0, 0, -1};
  double fluence_per_um2 = 1e12;
  bool polarization = true;
  double polarization_fraction = 1;
  Vec3 polarization_axis{1, 0, 0};
  double wavelength_offset = 0;
  double wavelength_scale = 1;
  /// Gaussian, r.m.s., along the electric field and across it. It widens Gaussian peaks, and takes no further sources.
  std::array<double, 2> divergence_mrad{};

  int channels() const;
  /// Weighted, after the offset and the scale.
  double mean_wavelength() const;
};

struct Crystal {
  std::array<double, 6> unit_cell{};
  Mat3 orientation;
  Vec3 misset_deg;
  Mat3 basis_change;
  Shape shape = Shape::gauss;
  Vec3 ncells;
  Vec3 ncells_def;
  bool ncells_prefactor = true;
  double sharpness = 1;
  double scale = 1;
  std::optional<double> d_min;
};

struct MosaicBlock {
  Vec3 axis;
  double deviate = 0;
};

struct Mosaic {
  Vec3 spread_deg;
  std::vector<MosaicBlock> blocks;
  /// Whether the blocks only stand for a Gaussian distribution of rotations with their covariance. Gaussian peaks are
  /// then integrated over it in closed form, at a cost that does not grow with the spread.
  bool is_continuous = false;
};

struct Rotation {
  Vec3 axis{1, 0, 0};
  double start_deg = 0;
  double range_deg = 0;
  int steps = 0;  // 0 for as many as the peaks need.
};

struct Diffuse {
  Vec3 gamma;  // In Å, or with `gamma_in_cells` along the working cell's edges.
  bool gamma_in_cells = false;
  Vec3 sigma;
  Mat3 principal_axes;
  std::vector<Mat3> operations;  // By default those of the reflections.
  int stencil = 0;
  double scale = 1;
  bool bragg = true;
};

struct Panel {
  Vec3 origin_mm;
  Vec3 fast_axis{1, 0, 0};
  Vec3 slow_axis{0, -1, 0};
  Vec3 rotation_deg;
  std::optional<Vec3> pivot_mm;
  Vec3 shift_mm;
};

struct Detector {
  double pixel_size_mm = 0;
  int panel_width = 0;  // Pixels along the fast axis.
  int panel_height = 0;
  int oversample = 0;  // 0 for as many as the peaks need.
  SolidAngle solid_angle = SolidAngle::subpixel;
  double sensor_thickness_mm = 0;
  double attenuation_length_mm = 0;
  int sensor_layers = 1;
  std::vector<Panel> panels;
};

/// An even number of blocks, in pairs of opposite deviates, whose axes and deviates sample their distributions evenly.
std::vector<MosaicBlock> generated_blocks(int count);

/// The operations of one of the groups 1, 112, 121, 211, 222, 4, 422, 3, 321, 312, 6, 622, 23 and 432, as matrices that
/// act on the column (h, k, l).
std::vector<Mat3> point_group(std::string_view name);
std::vector<std::string_view> point_group_names();

/// R(x, angles.x) R(y, angles.y) R(z, angles.z), in degrees.
Mat3 rotation_xyz(Vec3 angles);

/// A fault in one row of a list, so that a reader of files can name the line.
class RowError : public InputError {
 public:
  enum class List { sources, blocks, reflections, atoms, pixels, observations };
  RowError(List list, std::size_t row, const std::string& cause);

  List list() const { return list_; }
  std::size_t row() const { return row_; }  // From 0.
  const char* cause() const { return what() + cause_start_; }

 private:
  List list_;
  std::size_t row_;
  std::size_t cause_start_;
};

/// Input past these sizes is refused.
namespace limits {
inline constexpr std::size_t pixels = (std::size_t{1} << 30);
inline constexpr double derivative_values = std::size_t{1} << 32;  // In all the derivative and curvature images.
inline constexpr int panel_edge = 65535;
inline constexpr int panels = 65535;
inline constexpr int oversample = 64;
inline constexpr int automatic_oversample = 4096;
inline constexpr int layers = 1000;
inline constexpr int sources = 100'000;
inline constexpr int channels = 10'000;
inline constexpr int orientations = 500'000;  // Spindle steps times mosaic blocks.
inline constexpr double steps_per_pixel = 1e9;
/// A peak ends halfway to the next, so this σ, in indices, loses a thousandth of it.
inline constexpr double divergence_in_indices = 0.15;
inline constexpr int stencil = 10;
inline constexpr int miller_index = 2000;
inline constexpr double index_box = 1 << 27;  // Indices in the box that holds every reflection.
inline constexpr double scale_factors = 1 << 27;
inline constexpr int atoms = 100'000;
}  // namespace limits

}  // namespace ewald::diffraction
