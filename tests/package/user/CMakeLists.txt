# A user's project. It sets no C++ standard, and so relies on the one that gemmet brings.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(gemmet GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(gemmet)
else()
  find_package(gemmet 0.1 REQUIRED)
endif()

add_executable(user main.cpp)
target_link_libraries(user PRIVATE gemmet::gemmet)
