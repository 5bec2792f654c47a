# A file's folder and name decide where it is built, so adding one touches no list.

# Sets `list` to the files that match the patterns, in the current folder and below.
function(gemmet_sources list)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  set(${list} ${files} PARENT_SCOPE)
endfunction()

# Moves the paths that match `regex` out of the list `from`, into the new list `to`.
function(gemmet_take to from regex)
  set(${to} ${${from}})
  list(FILTER ${to} INCLUDE REGEX ${regex})
  list(FILTER ${from} EXCLUDE REGEX ${regex})
  return(PROPAGATE ${to} ${from})
endfunction()
