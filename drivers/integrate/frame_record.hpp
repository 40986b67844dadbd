// A frame's result as bytes, for another process of the same build.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::integrate {

std::vector<std::byte> pack(const bragg::FrameResult& result);
bragg::FrameResult unpack(Engine& engine, std::span<const std::byte> bytes);

}  // namespace ewald::integrate
