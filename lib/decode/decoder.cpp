#include "decode/decoder.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "decode/causal_model.h"
#include "decode/onnx_decoder.h"
#include "load/load.h"
#include "model/elaborate.h"
#include "runtime/variables.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::decode {
namespace {

constexpr int64_t kSmallestRung = 16;
constexpr int64_t kLargestBatch = 512;
constexpr int64_t kLongestContext = 1 << 24;    // Positions are exact in f32 up to here.
constexpr int64_t kUsualOnnxContext = 1 << 17;  // Rotary positions have no end of their own.

// The next of 16, 32, 48, 64, 96, 128, 192 and so on. Few sizes mean that a run finds its shaders already compiled.
int64_t next_rung(int64_t size) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(size, kSmallestRung))));
  const int64_t between = power / 4 * 3;
  return between >= size && between % kSmallestRung == 0 ? between : power;
}

// The size that needs the fewest batches, and then the least padding.
int64_t batch_for(int64_t prompt) { return next_rung(ceil_div(prompt, ceil_div(prompt, kLargestBatch))); }

// Those that the model's files and the supplied tensors decide too.
Dims all_dims(const Model& model, const SessionOptions& options) {
  Dims dims = model.dims;
  for (const auto& [name, size] : options.dims) dims[name] = size;
  const auto is_open = [&](const TensorDecl& tensor) {
    return tensor.role != Role::Input &&
           !std::ranges::all_of(tensor.shape, [&](const Extent& extent) { return is_bound(extent, dims); });
  };
  if (options.supplied.empty() && std::ranges::none_of(model.tensors, is_open)) return dims;
  Variables variables(std::make_shared<const Model>(model), options.seed);
  variables.start(options.dims, options.supplied);
  return variables.dims();
}

// Probes see only the model.
Model with_given_values(Model model, const SessionOptions& options) {
  model.dims = all_dims(model, options);
  for (const auto& [name, given] : options.supplied) {
    TensorDecl& declared = model.tensors[&model.tensor(name) - model.tensors.data()];
    if (declared.role != Role::Constant) declared.source = given.source;
  }
  return model;
}

int64_t positions_needed(const DecoderOptions& options) {
  return std::max<int64_t>(options.longest_prompt, 1) + std::max<int64_t>(options.most_tokens - 1, 0);
}

Lengths choose_lengths(int64_t own_context, const DecoderOptions& options) {
  if (options.context && (*options.context < 1 || *options.context > own_context))
    fail("the context must be from 1 to the model's own {} tokens, not {}", own_context, *options.context);
  const int64_t context = options.context.value_or(std::min(next_rung(positions_needed(options)), own_context));
  const int64_t prompt = std::clamp<int64_t>(options.longest_prompt, 1, context);
  const int64_t batch = batch_for(prompt);
  return {context, next_rung(std::max(context, ceil_div(prompt, batch) * batch)), batch};
}

StatefulModel from_onnx(const Model& model, const DecoderOptions& options, Lengths& lengths) {
  const OnnxDecoder decoder(model);
  lengths = choose_lengths(options.context ? kLongestContext : kUsualOnnxContext, options);
  lengths = choose_lengths(decoder.longest_context(lengths.context), options);
  if (shares_past_and_present(decoder)) return with_fixed_past(decoder, lengths, options.sampling);
  try {
    return with_bounded_attention(decoder, lengths, options.sampling);
  } catch (const Error& obstacle) {
    if (obstacle.kind() != ErrorKind::BadInput) throw;
    StatefulModel made = with_fixed_past(decoder, lengths, options.sampling);
    if (options.note) {
      options.note(
          fmt::format("{}: each token reads the whole of each cache{}, since {}", printable(model.path.string()),
                      made.padding_limit == 0 ? ", and the prompt goes a token at a time" : "", obstacle.what()));
    }
    return made;
  }
}

std::pair<std::string, TensorSpec> integers(const std::string& name, Shape shape, const std::vector<int64_t>& values) {
  return {name, {.source = source::Data{Tensor::of_integers(DType::I32, std::move(shape), values)}}};
}

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

struct Decoder::Impl {
  bool takes_batch(int64_t at) const { return at + lengths.batch <= made.padding_limit; }
  void allocate_caches();
  void warm_up();
  void place(int64_t at, Token token);
  void add_to_totals(const Stats& more);
  Token call(int64_t steps);
  Token read_batch(std::span<const Token> tokens, int64_t at);
  Token read_prompt(std::span<const Token> tokens);
  Token checked(Token token);

  std::string file;
  Lengths lengths;
  int64_t longest_prompt;
  StatefulModel made;  // Its model has moved to the session.
  Session session;
  Step step;

  bool is_warm = false;
  std::optional<int64_t> position{};  // Of the last token, while there is a sequence.
  int64_t draws = 0;
  Progress progress{};
  Stats stats{};
};

// The host never holds a cache. Where attention reads only what was written, the device need not clear one either.
void Decoder::Impl::allocate_caches() {
  constexpr int64_t kPieceBytes = 1 << 20;
  for (const std::string& cache : made.caches) {
    const TensorDecl& declared = session.declaration(cache);
    const int64_t bytes = element_count(resolve_extents(declared.shape, {})) * size_of(declared.dtype);
    session.bind_in_pieces(cache, [&](const Session::Append& append) {
      for (int64_t left = made.reads_whole_caches ? bytes : 0; left > 0; left -= kPieceBytes)
        append(Tensor(DType::U8, {std::min(left, kPieceBytes)}));
    });
  }
}

// A token is cheap, and brings in every weight. A batch would double the time to the first token.
void Decoder::Impl::warm_up() {
  within(file, [&] { allocate_caches(); });
  call(1);
  session.bind(made.time, lengths.batch);
  if (takes_batch(0)) add_to_totals(session.prepare(step));
  is_warm = true;
}

void Decoder::Impl::place(int64_t at, Token token) {
  session.bind({integers(made.position, {}, {at}), integers(made.last, {1, 1}, {token})});
}

void Decoder::Impl::add_to_totals(const Stats& more) {
  for (const auto counter : {&Stats::launches, &Stats::kernels, &Stats::recorded, &Stats::uploads, &Stats::upload_bytes,
                             &Stats::downloads, &Stats::download_bytes})
    stats.*counter += more.*counter;
  for (const auto size : {&Stats::recordings, &Stats::arena_bytes, &Stats::unplanned_bytes})
    stats.*size = std::max(stats.*size, more.*size);
}

Token Decoder::Impl::call(int64_t steps) {
  session.bind(made.time, steps);
  const CallResult result = session.call(step);
  add_to_totals(result.stats);
  return result.outputs[0].second.at(0).integer;
}

Token Decoder::Impl::read_batch(std::span<const Token> tokens, int64_t at) {
  std::vector<Token> padded(tokens.begin(), tokens.end());
  padded.resize(lengths.batch, tokens.back());
  session.bind({integers(made.prompt, {1, lengths.batch}, padded), integers(made.span, {2}, {at, std::ssize(tokens)})});
  return call(lengths.batch);
}

Token Decoder::Impl::read_prompt(std::span<const Token> tokens) {
  Token token = kNoToken;
  for (int64_t at = 0; at < std::ssize(tokens);) {
    // A draw depends on the tokens that were drawn before it, and not on how the prompt was cut.
    session.set_random_counter(draws);
    if (takes_batch(at)) {
      token = read_batch(tokens.subspan(at, std::min(lengths.batch, std::ssize(tokens) - at)), at);
      at += lengths.batch;
    } else {
      place(at, tokens[at]);
      token = call(1);
      ++at;
    }
  }
  return token;
}

Token Decoder::Impl::checked(Token token) {
  ++draws;
  if (token != kNoToken) return token;
  const int64_t read = std::exchange(position, std::nullopt).value();
  fail("{}: the logits after {} token{} are not finite", file, read, read == 1 ? "" : "s");
}

Decoder::Decoder(const Model& model, std::shared_ptr<DevicePool> devices, DecoderOptions options) {
  const std::string file = printable(model.path.string());
  Lengths lengths{};
  StatefulModel made = within(file, [&] {
    check_ops(model, find_op);
    const Model sized = with_given_values(model, options.session);
    if (is_onnx_decoder(model)) return from_onnx(sized, options, lengths);
    const auto own = sized.dims.find("context");
    lengths = choose_lengths(
        own != sized.dims.end() ? std::clamp<int64_t>(own->second, 1, kLongestContext) : kLongestContext, options);
    // Long rope picks its factors by the length, and the whole cache must have the same ones.
    Dims dims = sized.dims;
    if (const auto planned = dims.find("planned_length"); planned != dims.end() && planned->second == 0)
      planned->second = std::min(positions_needed(options), lengths.context);
    return with_caches(as_causal_model(sized, dims), lengths, options.sampling);
  });
  options.session.dims = made.dims;
  Session session(std::make_shared<const Model>(std::move(made.model)), std::move(devices), std::move(options.session));
  impl_ = std::make_unique<Impl>(Impl{file, lengths, options.longest_prompt, std::move(made), std::move(session),
                                      Step{.call = {.options = options.compile}}});
}

Decoder::Decoder(Decoder&&) noexcept = default;
Decoder::~Decoder() = default;

int64_t Decoder::vocabulary() const { return impl_->made.vocabulary; }
int64_t Decoder::context() const { return impl_->lengths.context; }
const Progress& Decoder::progress() const { return impl_->progress; }
const Stats& Decoder::stats() const { return impl_->stats; }
const Session& Decoder::session() const { return impl_->session; }

void Decoder::check(std::span<const Token> prompt, int64_t count) const {
  within(impl_->file, [&] {
    const int64_t length = std::ssize(prompt);
    if (length == 0) fail("the prompt is empty: it needs at least one token");
    for (const Token token : prompt) {
      if (token < 0 || token >= vocabulary())
        fail("the token id {} is out of range: the vocabulary has the ids 0 to {}", token, vocabulary() - 1);
    }
    if (length > context()) fail("the prompt has {} tokens, but the context is full at {}", length, context());
    if (count - 1 > context() - length) {
      fail("the context is full at {} tokens, so a prompt of {} leaves room for {} new ones, not {}", context(), length,
           context() - length + 1, count);
    }
    if (length > impl_->longest_prompt)
      fail("the prompt has {} tokens, but the decoder was made for at most {}", length, impl_->longest_prompt);
  });
}

Token Decoder::start(std::span<const Token> prompt) {
  check(prompt);
  impl_->position.reset();
  if (!impl_->is_warm) impl_->warm_up();
  const Stopwatch watch;
  const Token token = impl_->read_prompt(prompt);
  impl_->progress = {std::ssize(prompt), watch.seconds()};
  impl_->position = std::ssize(prompt);
  return impl_->checked(token);
}

Token Decoder::next() {
  if (!impl_->position) fail("{}: there is no sequence to continue", impl_->file);
  if (*impl_->position >= context()) fail("{}: the context is full at {} tokens", impl_->file, context());
  const Stopwatch watch;
  const Token token = impl_->call(1);
  impl_->progress.step_seconds += watch.seconds();
  ++impl_->progress.steps;
  ++*impl_->position;
  return impl_->checked(token);
}

KernelProfile Decoder::profile() {
  constexpr int64_t kRoomToRepeat = 8;  // Each timing of a step moves the position on.
  Impl& self = *impl_;
  if (!self.position) fail("{}: there is no sequence to time", self.file);
  const int64_t end = std::exchange(self.position, std::nullopt).value();
  const Stats of_the_run = self.stats;
  KernelProfile profile;
  if (self.takes_batch(0)) {
    self.call(self.lengths.batch);
    profile.prompt = time_kernels(self.session);
  }
  self.place(std::max<int64_t>(end - kRoomToRepeat, 0), 0);
  self.call(1);
  profile.token = time_kernels(self.session);
  self.stats = of_the_run;
  return profile;
}

}  // namespace gradc::decode
