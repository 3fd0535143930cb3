#include "runtime/optimizer.h"

#include "support/error.h"
#include "support/text.h"

namespace gradc {

Update parse_update(const Json& json) {
  json.allow_keys({"optimizer", "lr"});
  Update update{json.at("optimizer").as_string(), json.at("lr").as_number()};
  if (update.optimizer != "sgd") fail("unknown optimizer {}", in_quotes(update.optimizer));
  return update;
}

void build_update(const Update& /*update*/, const std::vector<Trained>& params, UpdateBuilder& builder) {
  for (const Trained& trained : params) {
    trained.param.graph().origin = {trained.param.node().origin.source, Phase::Update};
    builder.commit(trained.param, trained.param - builder.setting(0, trained.gradient.dtype()) * trained.gradient);
  }
}

}  // namespace gradc
