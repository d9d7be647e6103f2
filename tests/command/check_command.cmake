# Takes the command through a model's life, on systems where the Python tests do not run.

cmake_minimum_required(VERSION 3.25)
set(data examples/data/sample.txt)
set(trained "${FOLDER}/modèle 模型")
file(REMOVE_RECURSE "${FOLDER}")
file(MAKE_DIRECTORY "${FOLDER}")

# Sets `figures` to the last line of the output.
function(contraflow)
  execute_process(COMMAND ${PROGRAM} ${ARGN} --json OUTPUT_VARIABLE output
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "[^\n]*$" last "${output}")
  set(figures "${last}" PARENT_SCOPE)
endfunction()

function(find_loss result)
  contraflow(eval --data "${FOLDER}/short.txt" --seq 32 ${ARGN})
  string(JSON loss GET "${figures}" loss)
  set(${result} ${loss} PARENT_SCOPE)
endfunction()

function(expect)
  if(NOT (${ARGN}))
    message(SEND_ERROR "expected: ${ARGN}")
  endif()
endfunction()

file(READ ${data} text LIMIT 600)
file(WRITE "${FOLDER}/short.txt" "${text}")
set(run --data "${FOLDER}/short.txt" --batch 2 --seq 32 --lr 3e-3 --warmup 0 --final-lr-share 1)

# A run that is resumed, on other threads, ends with the bits of an unbroken one.
set(train train --model examples/data/tiny-gemma ${run} --save-every 4)
contraflow(${train} --out "${FOLDER}/whole" --steps 12 --threads 1)
contraflow(${train} --out "${trained}" --steps 8 --threads 3)
contraflow(${train} --out "${trained}" --steps 12 --threads 2 --resume)
file(SHA256 "${FOLDER}/whole/model.safetensors" unbroken)
file(SHA256 "${trained}/model.safetensors" resumed)
expect(${resumed} STREQUAL ${unbroken})

# Random weights give ln 256 = 5.5.
find_loss(loss --model "${trained}")
expect(${loss} LESS 4)
foreach(precision bf16 int8)
  find_loss(rounded --model "${trained}" --precision ${precision})
  expect(${rounded} LESS 4 AND NOT ${rounded} EQUAL ${loss})
endforeach()

contraflow(train --model "${trained}" ${run} --out "${FOLDER}/adapter" --steps 6 --lora-rank 2)
contraflow(merge --model "${trained}" --adapter "${FOLDER}/adapter" --out "${FOLDER}/whole" --overwrite)
find_loss(merged --model "${FOLDER}/whole")
expect(${merged} LESS ${loss})

contraflow(generate --model "${trained}" --prompt "The " --max-tokens 8 --temperature 0)
string(JSON written LENGTH "${figures}" output_ids)
expect(${written} EQUAL 8)

execute_process(COMMAND ${PROGRAM} ${train} --out "${trained}" --steps 1 RESULT_VARIABLE status ERROR_QUIET)
expect(${status} EQUAL 1)
