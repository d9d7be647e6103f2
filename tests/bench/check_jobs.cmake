# BENCH times what a job's name says, or refuses the name.

function(expect status pattern)
  execute_process(COMMAND "${BENCH}" ${ARGN} RESULT_VARIABLE result
                  OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(NOT result EQUAL status OR NOT log MATCHES "${pattern}")
    message(SEND_ERROR "${ARGN} should give ${status} and '${pattern}', but gave ${result}: ${log}")
  endif()
endfunction()

# The list has the plainest target last: SSE2 on x86-64.
execute_process(COMMAND "${BENCH}" --benchmark_list_tests OUTPUT_VARIABLE names
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE ".*\nMatMul/([A-Z0-9_]+)/.*" "\\1" plainest "${names}")

expect(0 " on ${plainest} " time MatMul/${plainest}/100x300x77)
expect(0 " on ${plainest} " time MatMulVJP/100x300x77,dx,f32,target=${plainest})
expect(0 "of peak" time Step/examples/data/tiny-gemma/1x8,lora=2,recompute,bf16,threads=1)
expect(0 "of peak" time Step/examples/data/tiny-gemma/2x8,lora=2,head,own_loss)

expect(0 " ${plainest} +Softmax .* ${plainest} +SoftmaxVJP " Softmax/3x5)
expect(0 "^[^\n]*\n +${plainest} +RopeVJP [^\n]*\n$" RopeVJP/${plainest}/3x6)
expect(0 "Attention +length x heads.*--benchmark_filter" --help)
# Every op runs at its usual shapes.
expect(0 "SegmentMaxVJP" --benchmark_filter=/${plainest}/ --benchmark_min_time=0.0001)

expect(1 "3 extents: tokens x in x out" MatMul/4x4)
expect(1 "at least 1" BatchedMatMul/0x4x4x4)
expect(1 "no op named Relu6" Relu6/4x4)
expect(1 "no option 'tagret'" time MatMul/100x300x77,tagret=SSE2)
expect(1 "no option 'window'" time MatMul/100x300x77,window=8)
expect(1 "SIMD target 'Z80'" time MatMul/Z80/100x300x77)
expect(1 "target is given twice" time MatMul/${plainest}/100x300x77,target=${plainest})
expect(1 "target needs a value" time MatMul/100x300x77,target)
expect(1 "bf16 takes no value" time MatMul/100x300x77,bf16=0)
expect(1 "exclude each other" time MatMul/100x300x77,f32,bf16)
expect(1 "exclude each other" time MatMul/100x300x77,widen,dot)
expect(1 "not '1e2'" time MatMul/1e2x300x77)
expect(1 "not '2k'" time MatMul/100x300x77,threads=2k)
expect(1 "needs a job" time)
