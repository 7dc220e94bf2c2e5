//! A tiny EVM for an `eth_call` without a `to` address, which runs its data as contract creation code. The indexer uses
//! such a call to read the code of many accounts at once.

use alloy::primitives::{Address, Bytes, U256};

/// Runs `code` and returns its output. Returns `None` if it uses any instruction other than `PUSH`, `EXTCODECOPY` and
/// `RETURN`.
pub fn run(mut code: &[u8], code_of: impl Fn(Address) -> Bytes) -> Option<Bytes> {
    let (mut stack, mut memory) = (Vec::<U256>::new(), vec![0; 24_576]);
    loop {
        match *code.split_off_first()? {
            push @ 0x60..=0x7f => stack.push(U256::from_be_slice(code.split_off(..usize::from(push - 0x5f))?)),
            // EXTCODECOPY
            0x3c => {
                let source = code_of(Address::from_word(stack.pop()?.into()));
                let [to, from, size] =
                    [stack.pop()?, stack.pop()?, stack.pop()?].map(|it| it.saturating_to::<u16>().into());
                let copied = source.iter().skip(from).chain(std::iter::repeat(&0));
                memory.get_mut(to..to + size)?.iter_mut().zip(copied).for_each(|(place, byte)| *place = *byte);
            }
            // RETURN
            0xf3 => {
                let [from, size]: [usize; 2] = [stack.pop()?, stack.pop()?].map(|it| it.saturating_to::<u16>().into());
                return memory.get(from..from + size).map(Bytes::copy_from_slice);
            }
            _ => return None,
        }
    }
}
