// ONNX's spectra. A signal has a last axis of 1 if it is real, and of 2 if it is complex.
#include <algorithm>
#include <cmath>

#include "onnx/operators/families.h"
#include "ops/fourier.h"
#include "ops/limits.h"

namespace gradc::onnx {
namespace {

void require_parts(Value x) {
  if (x.dim(-1) != 1 && x.dim(-1) != 2)
    fail("the signal has shape {}, but needs a last axis of 1 or 2", format_shape(x.shape()));
}

Value build_dft(OpCall& call) {
  const Value x = call[0];
  require_rank(x, "x", 2);
  require_parts(x);
  const size_t axis = resolve_axis(integer_setting(call, "axis"), x.rank());
  if (axis + 1 == x.rank()) fail("the last axis holds the parts of each number, so it cannot be transformed");
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const int64_t samples = x.shape()[axis];
  const int64_t usual_length = is_inverse && is_one_sided ? 2 * (samples - 1) : samples;
  const int64_t length = has_setting(call, "dft_length") ? integer_setting(call, "dft_length") : usual_length;
  const double scale = is_inverse ? 1 / static_cast<double>(length) : 1;
  if (is_inverse && is_one_sided) return real_signal_of(x, axis, length, scale);
  return fourier_transform(x, axis, {length, is_one_sided ? length / 2 + 1 : length, is_inverse, scale});
}

void translate_dft(Translation& t) {
  constexpr int64_t kFirstWithAxisInput = 20;
  if (t.file.opset < kFirstWithAxisInput && !t.has("axis")) t.set("axis", 1);
}

Value build_stft(OpCall& call) {
  require_rank(call[0], "signal", 2, 3);
  const Value signal = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0];  // As PyTorch exports a real one.
  const Value window = call[2];
  require_parts(signal);
  const int64_t step = integer_setting(call, "frame_step");
  const int64_t usual_length = window ? window.size() : signal.dim(1);
  const int64_t length = has_setting(call, "frame_length") ? integer_setting(call, "frame_length") : usual_length;
  if (step < 1 || length < 1) fail("frame_step and frame_length must be at least 1, not {} and {}", step, length);
  if (window) require_shape(window, "window", {length});
  const Value frames = move_axis(unfold(swap_last_axes(signal), {{length, step}}), 1, 3);
  return fourier_transform(window ? frames * unsqueeze(window, 1) : frames, 2,
                           {length, call.flag("onesided") ? length / 2 + 1 : length});
}

double hertz_setting(OpCall& call, std::string_view name) {
  const std::vector<double> values = real_settings(call, name);
  require_count(name, values.size(), 1);
  return values[0];
}

// Triangles that are equally wide in mels, with their corners rounded down to bins of the spectrum.
Value build_mel_weights(OpCall& call) {
  constexpr double kMelKnee = 700;  // In hertz.
  const int64_t bands = integer_setting(call, "num_mel_bins");
  const int64_t length = integer_setting(call, "dft_length");
  const int64_t rate = integer_setting(call, "sample_rate");
  if (bands < 0 || length < 1 || rate < 1)
    fail("{} bands of a transform of {} points at a rate of {} make no spectrum", bands, length, rate);
  const int64_t bins = length / 2 + 1;
  require_table(element_count(Shape{bins, bands}), "weights");
  const double low = std::log1p(hertz_setting(call, "lower_edge_hertz") / kMelKnee);
  const double high = std::log1p(hertz_setting(call, "upper_edge_hertz") / kMelKnee);
  const auto corner = [&](int64_t index) {
    const double hertz =
        kMelKnee * std::expm1(low + (high - low) * static_cast<double>(index) / static_cast<double>(bands + 2));
    const double bin = std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
    if (!(bin >= 0 && bin <= static_cast<double>(bins)))
      fail("a band reaches {:g} Hz, outside the spectrum of {} samples a second", hertz, rate);
    return static_cast<int64_t>(bin);
  };
  Tensor weights(dtype_attribute(call, "output_datatype", DType::F32), {bins, bands});
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t left = corner(band);
    const int64_t peak = corner(band + 1);
    const int64_t right = corner(band + 2);
    for (int64_t bin = left; bin < std::min(std::max(right, peak + 1), bins); ++bin) {
      const int64_t foot = bin < peak ? left : right;
      const double weight =
          bin == peak ? 1 : static_cast<double>(std::abs(bin - foot)) / static_cast<double>(std::abs(peak - foot));
      weights.set(bin * bands + band, Scalar::of_real(weight));
    }
  }
  return constant(call.graph(), weights);
}

}  // namespace

std::vector<Operator> signal_rows() {
  return {
      row("DFT", "x, dft_length?:index, axis?:index",
          {{"dft_length", Integer}, {"axis", Integer, "-2"}, {"inverse", Flag, "0"}, {"onesided", Flag, "0"}}, Float,
          build_dft)
          .translated_by(translate_dft)
          .infers(same_rank),
      row("STFT", "signal, frame_step?:index, window?, frame_length?:index",
          {{"frame_step", Integer}, {"frame_length", Integer}, {"onesided", Flag, "1"}}, Float, build_stft)
          .constants_from(1),
      row("MelWeightMatrix",
          "num_mel_bins?:index, dft_length?:index, sample_rate?:index, lower_edge_hertz?:other, "
          "upper_edge_hertz?:other",
          {{"num_mel_bins", Integer},
           {"dft_length", Integer},
           {"sample_rate", Integer},
           {"lower_edge_hertz", Number},
           {"upper_edge_hertz", Number},
           {"output_datatype", Text}},
          AsBuilt, build_mel_weights)
          .gives_dtype_in("output_datatype")
          .gives(DType::F32)
          .constants_from(0),
  };
}

}  // namespace gradc::onnx
