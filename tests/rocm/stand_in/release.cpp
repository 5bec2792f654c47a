#include "device.hpp"

const int stand_in_release = STAND_IN_RELEASE;
