//! Jobs survive `down`, `backup` and `restore`.
