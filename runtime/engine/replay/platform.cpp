#include "runtime/engine/replay/platform.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace ewald::replay {
namespace {

/// Memory 0 is main memory.
std::string host_of(int memory) { return memory == 0 ? "RAM" : fmt::format("CUDA{}", memory - 1); }

double speed(const Node& node, int from, int to) {
  if (from == 0 || to == 0) return from == 0 ? node.to_gpu : node.from_gpu;
  return node.between_gpus > 0 ? node.between_gpus : 1 / (1 / node.to_gpu + 1 / node.from_gpu);
}

std::string platform(const Node& node, const Workers& workers) {
  // SimGrid's defaults describe TCP.
  std::string xml = R"(<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
<config>
<prop id="network/TCP-gamma" value="-1"/>
<prop id="network/latency-factor" value="1"/>
<prop id="network/bandwidth-factor" value="1"/>
<prop id="network/weight-S" value="0"/>
<prop id="network/crosstraffic" value="0"/>
</config>
<zone id="AS0" routing="Full">
<host id="MAIN" speed="1Gf"/>
<host id="RAM" speed="1Gf"/>
)";
  for (int core = 0; core < workers.cpu + workers.host_only + workers.cuda; ++core) {
    xml += fmt::format("<host id=\"CPU{}\" speed=\"1Gf\"/>\n", core);
  }
  for (int gpu = 0; gpu < workers.cuda; ++gpu) {
    xml += fmt::format(R"(<host id="CUDA{}" speed="1Gf"><prop id="model" value="simulated"/>)"
                       R"(<prop id="memsize" value="{:.0f}"/><prop id="memcpy_peer" value="{:d}"/></host>)",
                       gpu, node.gpu_bytes, node.between_gpus > 0);
  }
  xml += fmt::format(R"(<link id="Host" bandwidth="{}Bps" latency="0s"/>)", node.all_links > 0 ? node.all_links : 1e16);
  std::string routes;
  for (int from = 0; from <= workers.cuda; ++from) {
    for (int to = 0; to <= workers.cuda; ++to) {
      if (from == to) continue;
      xml += fmt::format(R"(<link id="{}-{}" bandwidth="{}Bps" latency="{}s"/>)", host_of(from), host_of(to),
                         speed(node, from, to), node.link_latency);
      routes += fmt::format(R"(<route src="{0}" dst="{1}" symmetrical="NO"><link_ctn id="{0}-{1}"/>{2}</route>)",
                            host_of(from), host_of(to), from == 0 || to == 0 ? R"(<link_ctn id="Host"/>)" : "");
    }
  }
  return xml + routes + "\n</zone>\n</platform>\n";
}

std::string matrix(int memories, const auto& value) {
  std::string text;
  for (int from = 0; from < memories; ++from) {
    for (int to = 0; to < memories; ++to) text += fmt::format("{:e}\t", from == to ? 0.0 : value(from, to));
    text += "nan\t\n";  // StarPU forgets the last column.
  }
  return text;
}

}  // namespace

void install_platform(const Node& node, const Workers& workers, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "bus");
  const auto write = [&](const std::string& kind, const std::string& text) {
    std::ofstream file(folder / "bus" / ("node." + kind));
    if (!(file << text << std::flush)) throw std::runtime_error("cannot write into " + folder.string());
  };
  write("platform.v4.xml", platform(node, workers));
  write("config", "");  // StarPU finds the folder by it.
  write("bandwidth", matrix(workers.cuda + 1, [&](int from, int to) { return 1e-6 * speed(node, from, to); }));
  write("latency", matrix(workers.cuda + 1, [&](int, int) { return 1e6 * node.link_latency; }));
  setenv("STARPU_PERF_MODEL_DIR", folder.c_str(), 1);
  setenv("STARPU_HOME", folder.c_str(), 1);
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  setenv("STARPU_HOSTNAME", "node", 1);
}

}  // namespace ewald::replay
