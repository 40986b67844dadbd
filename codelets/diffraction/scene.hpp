// One shot as the kernels see it. The runtime prepares all of this; lengths are in mm and Å, angles in radians.
//
// A Gaussian peak is written 2^(−|v|²) with v = L δ, so that L holds the domain size, the sharpness and log2(e).
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/view.hpp"

#ifdef __CUDA_ARCH__
#define EWALD_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define EWALD_UNROLL
#else
#define EWALD_UNROLL _Pragma("GCC unroll 36")
#endif

namespace ewald::diffraction {

template <class T>
struct Vector {
  T x, y, z;
};

/// Three rows.
template <class T>
struct Matrix {
  Vector<T> x, y, z;
};

template <class T>
struct Symmetric {
  T xx, yy, zz, xy, yz, xz;
};

/// A number with its first and second derivatives with respect to one parameter.
template <class T>
struct Jet {
  T value, first, second;
};

using Dual = Jet<double>;

enum class Shape : std::uint8_t { gauss, gauss_star, square };
enum class SolidAngle : std::uint8_t { subpixel, pixel, inverse_square };

/// What the band path sums: each is one term of the model, as a function of v around a reflection.
enum class Profile : std::uint8_t {
  gaussian,        // Narrow enough that a band is mostly bright in one reflection at the most.
  broad_gaussian,  // The same function, where bands often cross from one bright reflection to the next.
  fringes,         // Shape::square, for which L is the identity.
  halo             // 1 / (1 + |v|²)², for one set of equal diffuse operations.
};

/// What one pass of the band path is for.
enum class Output : std::uint8_t { image, means, gradient, curvatures };

/// The |v|² beyond which a Gaussian always counts as zero: exp(−70).
inline constexpr double widest_cut = 70 * 1.4426950408889634;
/// How far a band may stretch in v for its sources to be summed together. It keeps 2^(−|v|²) a normal number.
inline constexpr double widest_band = 10.5;

/// Adding 1.5 × 2^52 leaves the nearest whole number in a double's low bits.
inline constexpr double rounder = 6755399441055744.0;

/// Pixels whose likelihood terms are added first. It fixes the order of every sum over pixels.
inline constexpr std::uint32_t leaf_pixels = 32;

struct alignas(16) BandSource {
  double offset;               // ξ: 1/λ less the band's.
  double moments[5];           // The weight times 1, ξ and so on to ξ⁴.
  Vector<double> tilt;         // (direction − the band's direction) / λ.
  double weighted_wavelength;  // The weight times λ.
  double inverse_wavelength;
  double listed_wavelength;
  Vector<double> direction;
  double anomalous[3][2];  // f′ and f″, then the two directions in which they move.
  std::int64_t number;     // Its place in the spectrum as listed.
};

/// Sources of one channel that are close in wavelength and direction.
struct alignas(16) Band {
  std::int32_t first, count, channel, is_divergent;
  std::int32_t first_node, nodes;  // What is summed around one reflection: the sources, or fewer that stand for them.
  double inverse_wavelength;
  double half_width;  // The largest |ξ|.
  double tilt;        // The largest |tilt|.
  Vector<double> direction;
};

/// One spindle angle and mosaic block.
struct alignas(16) Orientation {
  Matrix<double> to_index;  // Aᵀ
  Matrix<double> to_peak;   // L Aᵀ
};

/// Aᵀ in single precision, which is enough to prove most segments dark.
struct alignas(16) RoughOrientation {
  Matrix<float> to_index;
};

/// The rest of what that proof needs. Most are the Settings of the same name.
struct RoughScene {
  Matrix<float> shape;
  Vector<float> sure_offset, edges;
  Vector<float> table_centre, table_reach;  // An index beyond these has only unlisted reflections around it.
  float radius, default_radius;             // The roots of the cut, and of an unlisted reflection's.
  float stretch, mosaic_angle, d_min;
};

/// How a block's v changes with the three mosaic spreads: by rates × turn × (L H).
struct alignas(16) BlockMotion {
  Matrix<double> turn;
  Vector<double> rates;
};

struct PlacedPanel {
  Vector<double> origin, fast, slow, normal;
  Vector<double> pivot;    // Where the pivot is after the shift.
  Matrix<double> turning;  // Rows: the axes of the three rotations, times π/180.
};

/// Where each sum lies in the basis that the band path accumulates. Every first derivative combines these.
namespace basis {
inline constexpr int image = 0;
inline constexpr int offset_by_index = 1;    // Σ T v (L H)ᵀ, by rows.
inline constexpr int offset_by_offset = 10;  // Σ T v vᵀ, in the order of Symmetric.
inline constexpr int mosaic = 16;            // Σ T v·v′ for the three spreads.
inline constexpr int wavelength = 19;        // Σ T v·(L H) / λ.
inline constexpr int structure = 20;         // The derivative by amplitude or intensity.
inline constexpr int panel = 21;             // The derivatives by three shifts and three rotations.
inline constexpr int displacement = 27;      // Σ (∂T/∂x) h hᵀ, in the order of Symmetric. Only for a halo.
inline constexpr int damping = 33;           // Σ λ ∂T/∂λ through the B factors alone. Only with heavy atoms.
inline constexpr int anomalous = 34;         // The derivatives along the two directions of f′ and f″. Likewise.
inline constexpr int size = 36;
}  // namespace basis

struct alignas(16) Combination {
  double weights[basis::size];
};

/// The size of a Profile: the Bragg peak's, or a halo's.
struct Peak {
  Matrix<double> shape;  // L
  double height;
  Symmetric<double> displacement;  // A halo's height has the further factor x e^(−x), with x this form in h.
  std::int32_t first_combination, first_block_motion;
  bool is_first, is_last;  // Of the terms that add up to a pixel.
};

/// The diffuse operations that give one and the same term.
struct Halo {
  Symmetric<Dual> width;         // 4π² |Y L δ|² as a form in δ.
  Symmetric<Dual> displacement;  // x_L as a form in h.
  Dual height;                   // The diffuse scale times 8π G, times these operations' share of the group.
};

/// What a pass differentiates, besides the numbers that its jets carry.
enum class Motion : std::int32_t { none, panel_shift, panel_rotation, amplitude, intensity, anomalous };

/// The model with its derivatives by one parameter: a sweep of the general path, or a curvature of the band path.
struct Pass {
  Matrix<Dual> shape;  // L. For Shape::square, the number of cells is on the diagonal.
  Dual peak;           // Λ at δ = 0, for the Gaussians. For the band path, divided by its value.
  Dual wavelength_offset, wavelength_scale;
  Motion motion;
  std::int32_t axis;         // Of the shift, the rotation or the anomalous direction.
  std::int32_t first_block;  // Of its blocks, each (M Rxyz U B)ᵀ. For the band path, L times that.
  std::int32_t first_halo, halos;
  std::int32_t derivative, curvature;  // Columns of the output, or −1.
  std::int32_t moves_shape;
};

/// As many parameters have a curvature.
inline constexpr int max_curvatures = 25;

struct HeavyAtomSite {
  Vector<double> position;
  double quarter_b, occupancy;
};

struct ListedPixel {
  std::int32_t panel;
  std::uint16_t fast, slow;
  std::int16_t h, k, l, unused;
};

struct ObservedPixel {
  double observed, background;
  double weight;  // 1 / multiplicity, or 0 if the pixel is not trusted.
};

/// A dense box of Miller indices that holds row numbers. Its outer shell belongs to no row, so an index is clamped.
struct IndexBox {
  Vector<std::int32_t> low, extent;
  std::int32_t rows;  // Row `rows` is the default value, and the one after it the zero of (0, 0, 0).
};

/// Where an array lies in a buffer that holds several.
template <class T>
struct Section {
  std::size_t offset = 0;
  EWALD_HOST_DEVICE const T* in(const std::byte* buffer) const { return reinterpret_cast<const T*>(buffer + offset); }
};

struct Spot;
struct MovingSpot;

/// The tables of the spot path (spots.hpp), in the crystal's buffer.
struct SpotSections {
  Section<Spot> spots;
  Section<MovingSpot> moving_spots;    // [spot][pass − 1]
  Section<std::uint32_t> tile_starts;  // Where each tile's spots begin in `tile_spots`, and where the last ones end.
  Section<std::uint32_t> tile_spots;
};

/// The part of a scene that travels by value.
struct Settings {
  double normalisation;  // K
  double pixel_size, layer_depth;
  double layer_absorption;  // The layer's depth over the attenuation length; 0 for a thin sensor.
  std::int32_t oversample, layers;
  std::uint32_t panel_width, panel_height;
  SolidAngle solid_angle;
  Shape shape;

  bool is_polarized;
  double polarization_fraction;
  Vector<double> beam, electric, magnetic;
  double d_min;  // 0 without a limit.

  std::int32_t bands, angles, blocks, atoms, stencil;
  bool has_bragg, has_diffuse, has_nominal_index, has_intensities;
  IndexBox box;

  // Dark steps. A step is left out if |v|² > cut, or if |v|² > log2 |W z| + depth.
  bool has_dark_steps;
  bool screens_pixels;  // Whether a first pass lists the pixels that may be bright.
  bool screens_bands;   // Whether such a pixel first tests each band and spindle angle in the same way.
  bool pools_segments;  // Whether the threads of a GPU share out the bright segments of an image.
  double cut, depth;
  Vector<double> sure_offset;  // Within this |δ| of a reflection, no other one is both nearer and bright.
  Vector<double> edges;        // The lengths of the working cell's edges.
  double stretch;              // The most that v changes for a unit change of q.
  double half_diagonal;        // From a pixel's centre to its furthest subpixel's.
  double mosaic_angle;         // The largest rotation of a block.

  // The band path.
  bool has_band_pass, has_band_curvatures;
  bool has_structure_derivative, has_panel_derivative, has_mosaic_derivative, has_wavelength_derivative;
  Profile bragg_profile;
  Peak bragg;
  RoughScene rough;      // Only with pools_segments.
  Vector<double> cells;  // For Profile::fringes.
  std::int32_t halo_peaks;
  std::int32_t combinations;  // Of each peak: one for each derivative, or none.

  // The general path. Pass 0 is the plain model; the others have a parameter each.
  std::int32_t passes;
  double mean_floor;

  // The spot path, which takes the place of both. It has the general path's passes.
  bool has_spot_pass;
  SpotSections spots;

  std::int32_t derivatives, curvatures;
  std::int32_t scale_slots;  // Pairs of row and channel that one pixel can keep; 0 without a scale gradient.

  struct Sections {
    Section<BandSource> sources;
    Section<Band> bands;
    Section<Orientation> angles, orientations;
    Section<RoughOrientation> rough_orientations;
    Section<BlockMotion> block_motions;
    Section<Combination> combinations;
    Section<Peak> halo_peaks;
    Section<Pass> passes;
    Section<Matrix<double>> spindle;
    Section<Matrix<Dual>> blocks;
    Section<Halo> halos;
    Section<double> squares, complex_parts;
    Section<HeavyAtomSite> atoms;
  } sections;
};

/// The buffers that every pixel of a shot reads, in the worker's memory.
struct Tables {
  const std::byte* beam;
  const std::byte* crystal;
  const PlacedPanel* panels;
  const std::int32_t* rows;
  const std::byte* structure_factors;
  const double* scale_factors;  // [channel][row], or null if all are 1.
  const ListedPixel* list;      // Null for a whole detector.
};

struct Scene : Settings {
  Scene(const Settings& settings, const Tables& tables)
      : Settings(settings),
        source(sections.sources.in(tables.beam)),
        band(sections.bands.in(tables.beam)),
        angle(sections.angles.in(tables.crystal)),
        orientation(sections.orientations.in(tables.crystal)),
        rough_orientation(sections.rough_orientations.in(tables.crystal)),
        block_motion(sections.block_motions.in(tables.crystal)),
        combination(sections.combinations.in(tables.crystal)),
        halo_peak(sections.halo_peaks.in(tables.crystal)),
        pass(sections.passes.in(tables.crystal)),
        spindle(sections.spindle.in(tables.crystal)),
        block(sections.blocks.in(tables.crystal)),
        halo(sections.halos.in(tables.crystal)),
        panel(tables.panels),
        row(tables.rows),
        square(sections.squares.in(tables.structure_factors)),
        complex_part(sections.complex_parts.in(tables.structure_factors)),
        atom(sections.atoms.in(tables.structure_factors)),
        scale_factor(tables.scale_factors),
        list(tables.list) {}

  const BandSource* source;
  const Band* band;
  const Orientation* angle;                   // Each spindle angle without mosaic rotation.
  const Orientation* orientation;             // [angle][block]
  const RoughOrientation* rough_orientation;  // Those of `orientation`, then those of `angle`.
  const BlockMotion* block_motion;
  const Combination* combination;
  const Peak* halo_peak;
  const Pass* pass;
  const Matrix<double>* spindle;  // Each angle's rotation, transposed.
  const Matrix<Dual>* block;
  const Halo* halo;
  const PlacedPanel* panel;
  const std::int32_t* row;
  const double* square;        // W of each row, without heavy atoms.
  const double* complex_part;  // The real and imaginary parts of each row's F; only with heavy atoms.
  const HeavyAtomSite* atom;
  const double* scale_factor;
  const ListedPixel* list;
};

/// One pixel's derivative with respect to one scale factor.
struct ScaleSlot {
  std::int64_t key;  // channel × rows + row
  double value;
};

/// Where consecutive pixels put their results. All but `image` may be null. Each pixel's columns are adjacent.
struct Targets {
  std::uint32_t first_pixel;
  double* image;
  double* derivatives;
  double* curvatures;
  double* means;  // Wavelength, h, k and l.
  double* acceptance;
  ScaleSlot* slots;
  std::int32_t* slots_used;  // Above Settings::scale_slots if they ran out.
};

}  // namespace ewald::diffraction
