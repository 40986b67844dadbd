#include "runtime/io/atoms/model_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codelets/core/error.hpp"
#include "runtime/io/atoms/listed_model.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::density {
namespace {

constexpr std::size_t max_bytes = std::size_t{512} << 20;  // Too few to list more than max_atoms.

bool is_cif(std::string_view text) {
  for (text = trimmed(text); text.starts_with('#');)
    text = trimmed(text.substr(std::min(text.find('\n'), text.size())));
  return folded(text.substr(0, 5)) == "data_";
}

Vec3 to_vector(const gemmi::Vec3& v) { return {v.x, v.y, v.z}; }
Mat3 to_matrix(const gemmi::Mat33& m) {
  return from_rows({m[0][0], m[0][1], m[0][2]}, {m[1][0], m[1][1], m[1][2]}, {m[2][0], m[2][1], m[2][2]});
}

Atom moved(Atom atom, const gemmi::Transform& transform) {
  const Mat3 turn = to_matrix(transform.mat);
  atom.position = turn * atom.position + to_vector(transform.vec);
  if (atom.u) atom.u = turn * *atom.u * transposed(turn);
  return atom;
}

/// From the file's frame to that of UnitCell::axes. A SCALE matrix counts only if it is more than the cell's, rounded.
gemmi::Transform to_standard_frame(const gemmi::UnitCell& given) {
  const gemmi::UnitCell standard(given.a, given.b, given.c, given.alpha, given.beta, given.gamma);
  // SCALE has six decimals, and the rounding of the cell moves its elements in proportion to their size.
  const double rounding = 5e-6 + 1e-3 / std::min({given.a, given.b, given.c});
  if (given.frac.mat.approx(standard.frac.mat, rounding) && given.frac.vec.approx({}, 1e-6)) return {};
  const gemmi::Transform transform = standard.orth.combine(given.frac);
  if (!transform.mat.multiply(transform.mat.transpose()).approx({}, 0.02)) {
    throw InputError("the SCALE records (_atom_sites.fract_transf) do not fit the cell; correct or delete them");
  }
  return transform;
}

Structure to_structure(ListedModel given) {
  Structure structure;
  structure.atoms = std::move(given.atoms);
  if (structure.atoms.empty()) throw InputError("it has no atoms; give a PDB or mmCIF model");
  const gemmi::UnitCell& cell = given.cell;
  if (!cell.is_crystal())
    throw InputError("it has no unit cell, or only the 1 Å cube that stands for none; give one in CRYST1 or _cell");
  structure.cell = {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma};
  if (given.space_group.empty()) {
    throw InputError("it has no space group; add it to CRYST1, or as _symmetry.space_group_name_H-M");
  }
  structure.space_group = model::SpaceGroup::from_name(given.space_group, structure.cell);
  structure.space_group.require_compatible(structure.cell);

  const std::size_t listed = structure.atoms.size();
  const std::size_t total = listed * (1 + given.copies.size());
  if (total > max_atoms) {
    throw InputError(fmt::format("with its copies it has {} atoms, but the limit is {}", total, max_atoms));
  }
  structure.atoms.reserve(total);
  for (const gemmi::Transform& copy : given.copies) {
    for (std::size_t i = 0; i < listed; ++i) structure.atoms.push_back(moved(structure.atoms[i], copy));
  }
  const gemmi::Transform frame = to_standard_frame(cell);
  for (Atom& atom : structure.atoms) atom = moved(atom, frame);
  return structure;
}

}  // namespace

Structure read_model(const std::filesystem::path& file) {
  const std::string text = plain_text(io::read_decompressed(file, max_bytes));
  try {
    return to_structure(is_cif(text) ? read_mmcif(text) : read_pdb(text));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // gemmi and its parser throw several kinds, all about the content.
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace ewald::density
