#include "runtime/io/reflections/structure_factor_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <gemmi/cif.hpp>
#include <gemmi/mtz.hpp>
#include <gemmi/numb.hpp>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::io {
namespace {

using Miller = std::array<int, 3>;

/// What both formats come down to. Types are MTZ's: F and J for amplitudes and intensities, G and K for the halves of
/// their anomalous pairs, P for phases.
struct Table {
  struct Column {
    std::string label;
    char type;
    std::vector<double> values;    // NaN where missing.
    std::array<double, 6> cell{};  // Of its dataset, or zero.
  };
  std::vector<Miller> indices;
  std::vector<Column> columns;
  std::optional<gemmi::GroupOps> group;
  std::vector<std::pair<Miller, int>> free_flags;
};

/// The cell tells the axes of an R group, which gemmi heeds for a symbol but not for a number.
const gemmi::SpaceGroup* group_named(const std::string& name, const std::array<double, 6>& cell) {
  const gemmi::SpaceGroup* const group = gemmi::find_spacegroup_by_name(name, cell[3], cell[5]);
  if (group == nullptr || !gemmi::is_digit(name[0])) return group;
  return gemmi::find_spacegroup_by_name(group->hm, cell[3], cell[5]);
}

/// The operations define the symmetry. The name may be in any spelling, and need not tell the setting or the origin.
std::optional<gemmi::GroupOps> symmetry_of(const std::vector<gemmi::Op>& listed, const gemmi::SpaceGroup* named) {
  if (listed.empty()) return named == nullptr ? std::nullopt : std::optional(named->operations());
  model::check_operation_count(listed.size());
  gemmi::GroupOps group = gemmi::split_centering_vectors(listed);
  if (const gemmi::SpaceGroup* const known = gemmi::find_spacegroup_by_ops(group)) return known->operations();
  if (named != nullptr && group.has_same_rotations(named->operations())) return group;  // About another origin.
  return std::nullopt;
}

int whole_index(double value) {
  if (!(std::abs(value) < 1e6) || value != std::rint(value)) {
    throw InputError(fmt::format("the Miller index {} is not a whole number of a usable size", value));
  }
  return static_cast<int>(value);
}

/// gemmi would allocate for whatever count a header record claims. The counts are found as it finds them.
void check_record(const std::string& record) {
  const auto is = [&](const char* key) { return gemmi::ialpha4_id(record.c_str()) == gemmi::ialpha4_id(key); };
  const char* rest = gemmi::skip_word(record.c_str());
  const auto next_count = [&](long most) {
    char* end = nullptr;
    const long count = std::strtol(rest, &end, 10);
    const bool is_number = end != rest;
    rest = end;
    if (is_number ? count >= 0 && count <= most : *gemmi::skip_blank(rest) == '\0') return count;
    throw InputError(
        fmt::format("its header is damaged: a count in the record {:.4} is not from 0 to {}", record, most));
  };
  if (is("SYMI") || is("NDIF")) next_count(100'000);
  if (!is("NCOL")) return;
  next_count(100'000);
  next_count(std::numeric_limits<int>::max());
  if (next_count(10'000'000) != 0) throw InputError("it holds unmerged observations; merge them first");
}

/// gemmi's own stream over memory trusts the offsets that the file gives it.
class CheckedStream {
 public:
  explicit CheckedStream(std::string_view bytes) : bytes_(bytes) {}
  bool read(void* target, std::size_t size) {
    if (size > bytes_.size() - next_) return false;
    if (is_in_header) check_record(std::string(bytes_.substr(next_, size)));
    if (size > 0) std::memcpy(target, bytes_.data() + next_, size);
    next_ += size;
    return true;
  }
  bool seek(std::ptrdiff_t offset) {
    if (offset < 0 || static_cast<std::size_t>(offset) > bytes_.size()) return false;
    next_ = offset;
    return true;
  }

  bool is_in_header = false;

 private:
  std::string_view bytes_;
  std::size_t next_ = 0;
};

/// They are nearly always the first three.
std::array<std::size_t, 3> index_columns(const gemmi::Mtz& mtz) {
  std::vector<std::size_t> of_type;
  for (std::size_t i = 0; i < mtz.columns.size(); ++i) {
    if (mtz.columns[i].type == 'H') of_type.push_back(i);
  }
  if (of_type.size() < 3) throw InputError("it lacks the columns H, K and L");
  std::array<std::size_t, 3> places{};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const auto named = std::ranges::find(of_type, std::string(1, "hkl"[axis]),
                                         [&](std::size_t i) { return folded(mtz.columns[i].label); });
    places[axis] = named != of_type.end() ? *named : of_type[axis];
  }
  return places;
}

/// Some programs write 0 ± 0 for what was not measured.
void drop_unmeasured(std::vector<double>& values, const auto& sigmas) {
  for (std::size_t i = 0; i < values.size() && std::cmp_less(i, sigmas.size()); ++i) {
    if (values[i] == 0 && sigmas[i] == 0) values[i] = NAN;
  }
}

Table read_mtz(const std::string& bytes) {
  gemmi::Mtz mtz;
  CheckedStream stream(bytes);
  mtz.read_first_bytes(stream);
  if (const int reals = static_cast<unsigned char>(bytes[8]) >> 4; reals == 2 || reals == 5)
    throw InputError("its machine stamp says that its numbers are VAX or Convex ones; rewrite it with a CCP4 program");
  stream.is_in_header = true;
  mtz.read_main_headers(stream);
  stream.is_in_header = false;
  mtz.setup_spacegroup();
  if (!mtz.is_merged()) throw InputError("it holds unmerged observations; merge them first");
  const std::size_t width = mtz.columns.size();
  if (width < 3 || mtz.nreflections < 0 || 4.0 * width * mtz.nreflections > bytes.size()) {
    throw InputError("it is cut short or damaged: its header does not fit its data");
  }
  mtz.read_raw_data(stream);

  Table table;
  table.group = symmetry_of(mtz.symops, mtz.spacegroup);
  const auto [h, k, l] = index_columns(mtz);
  for (std::size_t at = 0; at < mtz.data.size(); at += width) {
    table.indices.push_back(
        {whole_index(mtz.data[at + h]), whole_index(mtz.data[at + k]), whole_index(mtz.data[at + l])});
  }
  const auto flags = std::ranges::find_if(mtz.columns, [](const gemmi::Mtz::Column& column) {
    return column.type == 'I' &&
           (folded(column.label).find("free") != std::string::npos || folded(column.label) == "test");
  });
  for (std::size_t i = 0; flags != mtz.columns.end() && i < table.indices.size(); ++i) {
    if (const float flag = (*flags)[i]; std::abs(flag) < 1e6 && flag != mtz.valm)
      table.free_flags.emplace_back(table.indices[i], static_cast<int>(flag));
  }
  std::map<std::string, int> uses;
  for (const gemmi::Mtz::Column& column : mtz.columns) ++uses[column.label];
  for (const gemmi::Mtz::Column& column : mtz.columns) {
    if (std::string_view("FJGKP").find(column.type) == std::string_view::npos) continue;
    std::vector<double> values(column.begin(), column.end());
    std::ranges::replace(values, static_cast<double>(mtz.valm), NAN);
    if (const std::size_t next = &column - mtz.columns.data() + 1;
        column.type != 'P' && next < width &&
        std::string_view("QLM").find(mtz.columns[next].type) != std::string_view::npos) {
      drop_unmeasured(values, mtz.columns[next]);
    }
    table.columns.push_back({column.label, column.type, std::move(values)});
    // A label need only be unique together with the names of its crystal and dataset.
    const auto dataset = std::ranges::find(mtz.datasets, column.dataset_id, &gemmi::Mtz::Dataset::id);
    if (uses[column.label] > 1 && dataset != mtz.datasets.end())
      table.columns.back().label = fmt::format("{}/{}/{}", dataset->crystal_name, dataset->dataset_name, column.label);
    if (const gemmi::UnitCell& cell = mtz.get_cell(column.dataset_id); cell.is_crystal())
      table.columns.back().cell = {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma};
  }
  return table;
}

Table read_cif_block(gemmi::cif::Block& block) {
  const auto numbers = [&](const std::string& label) {
    std::vector<double> values;
    for (const std::string& text : block.find_values("_refln." + label)) {
      values.push_back(gemmi::cif::as_number(text));
      if (std::isnan(values.back()) && !gemmi::cif::is_null(text)) {
        throw InputError(fmt::format("_refln.{}: '{}' is not a number", label, text));
      }
    }
    return values;
  };
  Table table;
  const std::array<std::vector<double>, 3> index{numbers("index_h"), numbers("index_k"), numbers("index_l")};
  if (index[1].size() != index[0].size() || index[2].size() != index[0].size()) {
    throw InputError("_refln needs index_h, index_k and index_l in one loop");
  }
  for (std::size_t i = 0; i < index[0].size(); ++i) {
    table.indices.push_back({whole_index(index[0][i]), whole_index(index[1][i]), whole_index(index[2][i])});
  }
  // clang-format off
  constexpr std::array<std::pair<const char*, char>, 18> known{{
      {"F_meas_au", 'F'}, {"F_meas", 'F'}, {"F_calc_au", 'F'}, {"F_calc", 'F'}, {"pdbx_F_calc_with_solvent", 'F'},
      {"pdbx_FWT", 'F'}, {"intensity_meas", 'J'}, {"intensity_calc", 'J'}, {"F_squared_meas", 'J'},
      {"F_squared_calc", 'J'}, {"pdbx_F_plus", 'G'}, {"pdbx_F_minus", 'G'}, {"pdbx_I_plus", 'K'}, {"pdbx_I_minus", 'K'},
      {"phase_calc", 'P'}, {"phase_meas", 'P'}, {"pdbx_phase_calc_with_solvent", 'P'}, {"pdbx_PHWT", 'P'}}};
  // clang-format on
  const gemmi::cif::Column status = block.find_values("_refln.status");
  for (int i = 0; i < status.length() && i < std::ssize(table.indices); ++i) {
    if (const std::string own = folded(status.str(i)); own == "f" || own == "o")
      table.free_flags.emplace_back(table.indices[i], own == "f" ? 0 : 1);
  }
  for (const auto& [label, type] : known) {
    std::vector<double> values = numbers(label);
    // The status x marks a measurement as unreliable and not used, whatever number stands there.
    const bool is_measured = type == 'G' || type == 'K' || std::strstr(label, "_meas") != nullptr;
    for (int i = 0; is_measured && i < status.length() && i < std::ssize(values); ++i) {
      if (folded(status.str(i)) == "x") values[i] = NAN;
    }
    if (is_measured && type != 'P') {
      const std::string name = label;
      drop_unmeasured(values, numbers(name == "F_meas_au"        ? "F_meas_sigma_au"
                                      : name == "intensity_meas" ? "intensity_sigma"
                                      : name == "F_squared_meas" ? "F_squared_sigma"
                                                                 : name + "_sigma"));
    }
    if (values.size() == table.indices.size()) table.columns.push_back({label, type, std::move(values)});
  }

  const auto first_value = [&](const std::string& tag) {  // In a loop or not.
    return block.has_any_value(tag) ? block.find_values(tag).str(0) : std::string();
  };
  constexpr std::array entries{"length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"};
  std::array<double, 6> cell{0, 0, 0, 90, 90, 90};  // The dictionary has a default for the angles.
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::string text = first_value(std::string("_cell.") + entries[i]);
    if (!text.empty()) cell[i] = gemmi::cif::as_number(text);
    if (std::isnan(cell[i])) throw InputError(fmt::format("_cell.{}: '{:.40}' is not a number", entries[i], text));
  }
  if (std::ranges::count(cell, 0.0) > 0) cell = {};
  for (Table::Column& column : table.columns) column.cell = cell;
  const gemmi::SpaceGroup* named = nullptr;
  for (const char* tag : {"_symmetry.space_group_name_H-M", "_space_group.name_H-M_alt", "_symmetry.Int_Tables_number",
                          "_space_group.IT_number"}) {
    std::string name = first_value(tag);
    std::erase_if(name, [](char c) { return c == '(' || c == ')' || c == '_'; });  // P2(1) and P2_1.
    if (named == nullptr && name != "0") named = group_named(name, cell);
  }
  std::vector<gemmi::Op> listed;
  for (const char* tag : {"_space_group_symop.operation_xyz", "_symmetry_equiv.pos_as_xyz"}) {
    if (!listed.empty() || !block.has_any_value(tag)) continue;
    for (const std::string& text : block.find_values(tag))
      listed.push_back(gemmi::parse_triplet(gemmi::cif::as_string(text)));
  }
  for (const char* tag : {"_symmetry.space_group_name_Hall", "_space_group.name_Hall"}) {
    if (!listed.empty() || !block.has_any_value(tag)) continue;
    listed = gemmi::symops_from_hall(model::SpaceGroup::from_hall(first_value(tag)).hall().c_str()).all_ops_sorted();
  }
  table.group = symmetry_of(listed, named);
  // A list that is cut short may still be a group.
  if (table.group && named != nullptr && table.group->sym_ops.size() != named->operations().sym_ops.size())
    table.group.reset();
  return table;
}

Table read_cif(const std::string& text) {
  const auto has_line = [&](const std::string& start) {
    return text.starts_with(start) || text.find('\n' + start) != std::string::npos;
  };
  if ((has_line("ATOM  ") || has_line("HETATM")) && text.find("_refln.") == std::string::npos)
    throw InputError("it is a model of atoms, not structure factors; ewald-density computes those from it");
  gemmi::cif::Document document = gemmi::cif::read_memory(text.data(), text.size(), "line");
  for (gemmi::cif::Block& block : document.blocks) {
    if (block.has_tag("_refln.index_h")) return read_cif_block(block);
  }
  throw InputError("it has no _refln table; give the structure-factor file, not the model");
}

const Table::Column& column_named(const Table& table, const std::string& label, std::string_view types) {
  std::vector<std::string> usable;
  const Table::Column* in_other_case = nullptr;
  for (const Table::Column& column : table.columns) {
    if (types.find(column.type) == std::string_view::npos) continue;
    if (column.label == label) return column;
    if (in_other_case == nullptr && gemmi::iequal(column.label, gemmi::to_lower(label))) in_other_case = &column;
    usable.push_back(column.label);
  }
  if (in_other_case != nullptr) return *in_other_case;
  throw InputError(fmt::format("it has no column '{}' of {}; it has {}", label,
                               types == "P" ? "phases" : "amplitudes or intensities",
                               usable.empty() ? "none" : fmt::format("{}", fmt::join(usable, ", "))));
}

std::vector<const Table::Column*> value_columns(const Table& table, const std::vector<std::string>& labels) {
  std::vector<const Table::Column*> chosen;
  chosen.reserve(2);
  for (const std::string& label : labels) chosen.push_back(&column_named(table, label, "FJGK"));
  for (const char type : std::string_view("FJGK")) {
    if (!chosen.empty()) break;
    const std::size_t wanted = type == 'F' || type == 'J' ? 1 : 2;
    for (const Table::Column& column : table.columns) {
      const auto is_missing = [](double value) { return std::isnan(value); };
      if (column.type != type || std::ranges::all_of(column.values, is_missing)) continue;
      if (chosen.size() < wanted) chosen.push_back(&column);
    }
  }
  if (chosen.empty()) throw InputError("it has no column of amplitudes or intensities");
  if (chosen.size() > 2 || chosen.front()->type != chosen.back()->type) {
    throw InputError("name one column, or the (+) and (-) columns of one pair");
  }
  return chosen;
}

Miller opposite(const Miller& index) { return {-index[0], -index[1], -index[2]}; }

void expand_with_phases(StructureFactorList& list, const Table& table, const gemmi::GroupOps& group,
                        const Table::Column& values, const Table::Column& phases) {
  std::set<Miller> seen;
  const auto add = [&](const Miller& index, double value, double phase) {
    if (!seen.insert(index).second) return;
    list.indices.push_back(index);
    list.values.push_back(value);
    list.phases_deg.push_back(phase);
  };
  // Friedel mates come second, so that a file which lists them keeps its own values.
  for (const bool mates : {false, true}) {
    for (std::size_t row = 0; row < table.indices.size(); ++row) {
      if (std::isnan(values.values[row]) || std::isnan(phases.values[row])) continue;
      for (const gemmi::Op& operation : group.sym_ops) {
        const Miller index = operation.apply_to_hkl(table.indices[row]);
        const double phase = phases.values[row] + operation.phase_shift(table.indices[row]) / degree;
        add(mates ? opposite(index) : index, values.values[row], mates ? -phase : phase);
      }
    }
  }
}

/// If the rows tell any reflection from its Friedel mate, each one that lacks its mate gives that its own value.
void complete_mates(StructureFactorList& list, const gemmi::GroupOps& group) {
  const auto representative = [&](const Miller& index) {
    Miller largest = index;
    for (const gemmi::Op& operation : group.sym_ops) largest = std::max(largest, operation.apply_to_hkl(index));
    return largest;
  };
  const std::size_t rows = list.indices.size();
  std::vector<Miller> listed(rows);
  std::ranges::transform(list.indices, listed.begin(), representative);
  std::ranges::sort(listed);
  const auto has_mate = [&](const Miller& index) {
    return std::ranges::binary_search(listed, representative(opposite(index)));
  };
  list.friedel = std::ranges::none_of(
      listed, [&](const Miller& index) { return representative(opposite(index)) != index && has_mate(index); });
  for (std::size_t row = 0; row < rows && !list.friedel; ++row) {
    if (has_mate(list.indices[row])) continue;
    list.indices.push_back(opposite(list.indices[row]));
    list.values.push_back(list.values[row]);
  }
}

StructureFactorList select(const Table& table, const StructureFactorColumns& labels) {
  const std::vector<const Table::Column*> columns = value_columns(table, labels.values);
  const std::optional<gemmi::GroupOps> symmetry =
      labels.space_group.empty() ? table.group : symmetry_of({}, group_named(labels.space_group, columns[0]->cell));
  if (!symmetry)
    throw InputError("its space group is missing or unknown, or does not fit the operations that it lists");
  const gemmi::GroupOps& group = *symmetry;
  StructureFactorList list{.are_intensities = columns[0]->type == 'J' || columns[0]->type == 'K',
                           .unit_cell = columns[0]->cell,
                           .free_flags = table.free_flags};
  if (const gemmi::SpaceGroup* const tabulated = gemmi::find_spacegroup_by_ops(group)) list.hall = tabulated->hall;
  for (const gemmi::Op& operation : group.sym_ops) {
    const auto image = [&](const Miller& index) {
      const Miller to = operation.apply_to_hkl(index);
      return Vec3{1.0 * to[0], 1.0 * to[1], 1.0 * to[2]};
    };
    list.crystal_operations.push_back(from_columns(image({1, 0, 0}), image({0, 1, 0}), image({0, 0, 1})));
  }

  if (!labels.phase.empty()) {
    if (columns.size() != 1 || list.are_intensities) throw InputError("phases go with one column of amplitudes");
    list.operations = {Mat3{}};
    expand_with_phases(list, table, group, *columns[0], column_named(table, labels.phase, "P"));
  } else {
    list.operations = list.crystal_operations;
    for (std::size_t row = 0; row < table.indices.size(); ++row) {
      const Miller& index = table.indices[row];
      const double plus = columns.front()->values[row];
      const double minus = columns.back()->values[row];
      if (std::isnan(plus) && std::isnan(minus)) continue;
      // A missing half of a pair takes the other's value, which is nearer the truth than the default.
      list.indices.push_back(index);
      list.values.push_back(std::isnan(plus) ? minus : plus);
      if (columns.size() == 1 || group.is_reflection_centric(index)) continue;
      list.indices.push_back(opposite(index));
      list.values.push_back(std::isnan(minus) ? plus : minus);
    }
    if (columns.size() == 1) complete_mates(list, group);
  }
  if (list.indices.empty()) throw InputError(fmt::format("the column {} has no values", columns[0]->label));
  return list;
}

}  // namespace

bool is_structure_factor_file(const std::filesystem::path& file) {
  const std::string ending = base_name(folded(file.filename().string())).extension();
  return ending == ".mtz" || ending == ".cif" || ending == ".mmcif" || ending == ".ent" || ending == ".pdb";
}

StructureFactorList read_structure_factors(const std::filesystem::path& file, const StructureFactorColumns& columns) {
  std::string bytes = read_decompressed(file, std::size_t{1} << 30);
  try {
    return select(bytes.starts_with("MTZ ") ? read_mtz(bytes) : read_cif(plain_text(std::move(bytes))), columns);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // gemmi and its parser throw several kinds, all about the content.
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

}  // namespace ewald::io
