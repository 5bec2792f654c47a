#include "faults/programs.hpp"

namespace gemmet::test {
namespace {

/// out = a b, by `multiply`. a has no contiguous dimension, so every device needs scratch.
Sample product_by(void (*multiply)(Context&, const View&, const View&, const View&)) {
  return {
      {{"a", DType::f32, {24, 40}}, {"b", DType::f32, {20, 9}}, {"out", DType::f32, {24, 9}, true}},
      [multiply](Context& ctx, const Views& v) {
        multiply(ctx, v[0].slice(1, 0, 40, 2), v[1], v[2]);
      }};
}

void by_a_plan(Context& ctx, const View& a, const View& b, const View& out) {
  const MatmulPlan plan{ctx, a.layout(), b.layout(), out.layout()};
  plan.run(ctx, plan.prepare(ctx, a, Input::first), b, out);
}

void by_a_graph(Context& ctx, const View& a, const View& b, const View& out) {
  const Graph graph{ctx, [&] { matmul(ctx, a, b, out); }};
  graph.launch(ctx);
  ctx.synchronize();
}

void by_way_of_the_host(Context& ctx, const View& a, const View& b, const View& out) {
  std::vector<float> host(static_cast<std::size_t>(2 * a.layout().element_count()));
  const View with_gaps = View{host, {a.shape()[0], 2 * a.shape()[1]}}.slice(1, 0, a.shape()[1]);
  ctx.download(a, with_gaps);
  const Tensor again = ctx.upload(with_gaps);
  ctx.wait(ctx.record());
  matmul(ctx, again, b, out);
}

}  // namespace

Program::Program(Context& ctx, Sample sample, Draw* placements)
    : ctx_(ctx),
      sample_(std::move(sample)),
      arrays_(ctx, sample_, placements),
      views_(arrays_.views()) {
  run(ctx);
  expected_ = arrays_.fetch();
}

void Program::reset() {
  arrays_.reset();
  ctx_.clear_plan_cache();
  release_memory();
}

void Program::run(Context& own) const {
  sample_.run(own, views_);
  own.synchronize();
}

testing::AssertionResult Program::result_is_right() {
  const std::vector<std::complex<double>> result = arrays_.fetch();
  for (std::size_t at = 0; at < result.size(); ++at) {
    // Another plan may have run, and rounded otherwise.
    const double slack = 0.01 * (1 + std::abs(expected_[at]));
    if (result[at] != expected_[at] && !(std::abs(result[at] - expected_[at]) <= slack)) {
      return testing::AssertionFailure() << result[at] << " is not " << expected_[at];
    }
  }
  return wrote_only_its_outputs();
}

testing::AssertionResult Program::wrote_only_its_outputs() {
  for (std::size_t index = 0; index < views_.size(); ++index) {
    Array& array = arrays_[index];
    array.fetch();
    if (sample_.arguments[index].is_output ? !array.guards_are_intact() : !array.is_unchanged()) {
      return testing::AssertionFailure() << "a stray write in " << sample_.arguments[index].name;
    }
  }
  return testing::AssertionSuccess();
}

void for_each_program(Context& ctx, const std::function<void(Program&)>& test) {
  int count = 0;
  const auto attempt = [&](const std::string& name, Sample sample, Draw* placements) {
    if (testing::Test::HasFailure()) return;
    std::optional<Program> program;
    try {
      program.emplace(ctx, std::move(sample), placements);
    } catch (const Unsupported&) {
      return;  // SupportTable checks which these are.
    }
    SCOPED_TRACE(name);
    test(*program);
    ++count;
  };
  Draw draw{23};
  for (const Operation& operation : operations()) {
    const bool is_triangular = operation.name == "blas::syrk" || operation.name == "blas::trsm";
    attempt(operation.name, operation.sample(DType::f32, draw), nullptr);
    attempt(operation.name + ", strided",
            operation.sample(is_triangular ? DType::c64 : DType::f16, draw), &draw);
  }
  attempt("a product of FP8", operations().front().sample(DType::f8_e4m3, draw), nullptr);
  attempt("a plan", product_by(by_a_plan), nullptr);
  attempt("a graph", product_by(by_a_graph), nullptr);
  attempt("the host's memory", product_by(by_way_of_the_host), nullptr);
  EXPECT_GT(count, 30);
}

}  // namespace gemmet::test
