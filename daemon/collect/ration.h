#pragma once

#include <algorithm>

#include "daemon/model/time.h"

namespace ncclwatch::collect {

// A stock that is refilled evenly, and can be overdrawn.
class Ration {
 public:
  Ration(double stock, model::Duration refilled_in) : stock_(stock), refilled_in_(refilled_in) {}

  void spend(double amount, model::Time now) {
    spent_ = spent_by(now) + amount;
    spent_at_ = now;
  }

  bool is_used_up(model::Time now) const { return spent_by(now) >= stock_; }

 private:
  double spent_by(model::Time now) const {
    return std::max(0.0, spent_ - stock_ * ((now - spent_at_) / refilled_in_));
  }

  double stock_;
  std::chrono::duration<double> refilled_in_;
  double spent_ = 0;
  model::Time spent_at_;
};

}  // namespace ncclwatch::collect
