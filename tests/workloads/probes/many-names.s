# 100,000 mangled function names, which make a file slow to search for functions to probe.
	.macro filler
	.type _ZN6filler4callILi\@EEEvv, @function
_ZN6filler4callILi\@EEEvv:
	ret
	.size _ZN6filler4callILi\@EEEvv, 1
	.endm

	.text
	.rept 100000
	filler
	.endr
	.section .note.GNU-stack, "", @progbits
