// The same width as the Python code has.
export default { printWidth: 120 };
