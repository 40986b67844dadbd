#include "runtime/io/images/nxmx/nxmx_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace ewald::io {

using hdf5::Id;

Id NxmxFields::creation_properties() {
  Id properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(properties.get(), false);
  return properties;
}

Id NxmxFields::create(const std::string& dataset, hid_t type, const Id& space, const Id& properties) {
  const Id links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.get(), 1);
  Id data(H5Dcreate2(writer_.id(), dataset.c_str(), type, space.get(), links.get(), properties.get(), H5P_DEFAULT));
  check(static_cast<bool>(data));
  return data;
}

void NxmxFields::check(bool succeeded) const {
  if (!succeeded) throw std::runtime_error(name_ + ": writing failed: " + std::strerror(errno));
}

void NxmxFields::write_text(const std::string& dataset, std::string_view text) {
  const Id type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), std::max<std::size_t>(text.size(), 1));
  H5Tset_strpad(type.get(), H5T_STR_NULLPAD);
  const Id data = create(dataset, type.get(), Id(H5Screate(H5S_SCALAR)), creation_properties());
  check(H5Dwrite(data.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, std::string(text).c_str()) >= 0);
}

void NxmxFields::write_measure(const std::string& dataset, double value, std::string_view units) {
  writer_.write<double>(dataset, {&value, 1}, {});
  writer_.attribute(dataset, "units", units);
}

void NxmxFields::write_translation(const std::string& dataset, double mm, Vec3 direction, std::string_view depends_on) {
  write_measure(dataset, mm, "mm");
  describe_transformation(dataset, "translation", direction, depends_on);
}

void NxmxFields::describe_transformation(const std::string& dataset, std::string_view type, Vec3 direction,
                                         std::string_view depends_on) {
  writer_.attribute(dataset, "transformation_type", type);
  writer_.attribute(dataset, "depends_on", depends_on);
  const Id space(H5Screate_simple(1, std::array<hsize_t, 1>{3}.data(), nullptr));
  const Vec3 along_beam{0 - direction.x, direction.y, 0 - direction.z};  // NeXus has the beam along +z.
  for (const auto& [name, vector] : {std::pair{"vector", along_beam}, {"offset", Vec3{}}}) {
    const Id attribute(H5Acreate_by_name(writer_.id(), dataset.c_str(), name, H5T_NATIVE_DOUBLE, space.get(),
                                         H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    check(attribute &&
          H5Awrite(attribute.get(), H5T_NATIVE_DOUBLE, std::array{vector.x, vector.y, vector.z}.data()) >= 0);
  }
}

void NxmxFields::describe_panels(std::span<const model::Panel> panels) {
  const model::Panel& first = panels[0];
  write_measure(in_detector("sensor_thickness"), first.thickness, "mm");
  write_measure(in_detector("x_pixel_size"), first.pixel_fast, "mm");
  write_measure(in_detector("y_pixel_size"), first.pixel_slow, "mm");
  write_measure(in_detector("distance"), first.distance(), "mm");
  if (const Vec3 normal = first.normal(); panels.size() == 1 && normal.z != 0) {
    const Vec3 centre = Vec3{0, 0, dot(first.origin, normal) / normal.z} - first.origin;
    write_measure(in_detector("beam_center_x"), dot(centre, first.fast) / first.pixel_fast, "pixels");
    write_measure(in_detector("beam_center_y"), dot(centre, first.slow) / first.pixel_slow, "pixels");
  }

  const std::string distance = in_detector("transformations/distance");
  write_text(in_detector("depends_on"), distance);
  write_translation(distance, -first.origin.z, {0, 0, -1}, ".");
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const model::Panel& panel = panels[i];
    // Readers take the modules in the order of their names.
    const std::string module = in_detector("module") + (panels.size() == 1 ? "" : fmt::format("_{:05}", i));
    const std::string corner = module + "/module_offset";
    const Vec3 offset = panel.origin - Vec3{0, 0, first.origin.z};
    write_translation(corner, length(offset), length(offset) > 0 ? unit(offset) : panel.fast, distance);
    write_translation(module + "/fast_pixel_direction", panel.pixel_fast, panel.fast, corner);
    write_translation(module + "/slow_pixel_direction", panel.pixel_slow, panel.slow, corner);
    writer_.write<int>(module + "/data_origin", std::array{panel.image_y, panel.image_x});
    writer_.write<int>(module + "/data_size", std::array{panel.height, panel.width});
    writer_.attribute(module, "NX_class", "NXdetector_module");
  }
}

void NxmxFields::describe_groups() {
  writer_.attribute("/entry/data", "signal", "data");
  for (const auto& [group, kind] : {std::pair{"/entry", "NXentry"},
                                    {"/entry/data", "NXdata"},
                                    {"/entry/sample", "NXsample"},
                                    {"/entry/sample/transformations", "NXtransformations"},
                                    {"/entry/source", "NXsource"},
                                    {"/entry/instrument", "NXinstrument"},
                                    {"/entry/instrument/beam", "NXbeam"},
                                    {"/entry/instrument/detector", "NXdetector"},
                                    {"/entry/instrument/detector/transformations", "NXtransformations"}}) {
    if (H5Lexists(writer_.id(), group, H5P_DEFAULT) > 0) writer_.attribute(group, "NX_class", kind);
  }
}

}  // namespace ewald::io
