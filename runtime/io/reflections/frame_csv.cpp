#include <fstream>

#include "runtime/io/reflections/csv_row.hpp"
#include "runtime/io/reflections/frame_formatter.hpp"
#include "runtime/io/reflections/frame_output.hpp"
#include "runtime/io/writeback.hpp"

namespace ewald::io {
namespace {

using bragg::FrameResult;

std::string spot_rows(std::int64_t frame, const FrameResult& result) {
  std::string text;
  for (const bragg::Spot& spot : result.spots)
    add_row(text, frame, spot.panel, spot.x, spot.y, spot.intensity, spot.pixels);
  return text;
}

std::string reflection_rows(std::int64_t frame, const FrameResult& result) {
  std::string text;
  text.reserve(160 * result.reflections.size());
  for (std::size_t i = 0; i < result.reflections.size(); ++i) {
    const bragg::Reflection& r = result.reflections[i];
    const bragg::Measurement& m = result.measurements[i];
    if (!is_measured(m)) continue;
    add_row(text, frame, r.panel, r.h, r.k, r.l, r.x, r.y, r.d, r.dpsi, m.i_sum, m.sigma_sum, m.i_prf, m.sigma_prf,
            m.background, r.partiality, r.rlp, int{r.crystal});
  }
  return text;
}

struct FormatCsv {
  static constexpr char name[] = "bragg.format_csv";
  static constexpr double seconds = 1e-3;
};

class CsvOutput final : public FrameOutput {
 public:
  using Rows = std::string (*)(std::int64_t, const FrameResult&);

  CsvOutput(Engine& engine, const OutputFile& file, const char* header, Rows rows)
      : file_(file),
        stream_(file.draft(), std::ios::binary),
        rows_(rows),
        formatter_(engine, [this](const std::string& text) {
          stream_ << text;
          check();
        }) {
    leave_writeback_to_system(file);
    stream_ << header << '\n';
  }

  void add(const FrameName& name, const FrameResult& result) override {
    formatter_.add([rows = rows_, frame = name.number, result] { return rows(frame, result); });
  }

  void close() override {
    formatter_.finish();
    stream_.close();
    check();
  }

 private:
  void check() const {
    if (!stream_) throw std::runtime_error(file_.target().string() + ": writing failed; is the disk full?");
  }

  const OutputFile& file_;
  std::ofstream stream_;
  Rows rows_;
  FrameFormatter<FormatCsv, std::string> formatter_;
};

}  // namespace

std::unique_ptr<FrameOutput> open_spot_csv(Engine& engine, const OutputFile& file) {
  return std::make_unique<CsvOutput>(engine, file, "frame,panel,x,y,intensity,pixels", spot_rows);
}

std::unique_ptr<FrameOutput> open_reflection_csv(Engine& engine, const OutputFile& file) {
  return std::make_unique<CsvOutput>(
      engine, file, "frame,panel,h,k,l,x,y,d,dpsi,i_sum,sigma_sum,i_prf,sigma_prf,background,partiality,rlp,crystal",
      reflection_rows);
}

}  // namespace ewald::io
