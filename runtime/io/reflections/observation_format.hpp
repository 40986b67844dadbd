// What marks Ewald's HDF5 file of observations. docs/integrate.md describes its layout.
#pragma once

namespace ewald::io {

inline constexpr char observation_format[] = "ewald-observations";
inline constexpr int observation_format_version = 1;
/// In a row of /crystals/panel: the origin, the fast and the slow axis, the size of a pixel, and the size in pixels.
inline constexpr unsigned numbers_of_panel = 13;

}  // namespace ewald::io
