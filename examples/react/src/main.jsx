import { connect } from 'antiphon-client'
import { StrictMode, useEffect, useState } from 'react'
import { createRoot } from 'react-dom/client'

async function secret() {
  const response = await fetch('/api/secret', { method: 'POST' })
  if (!response.ok) throw new Error(await response.text())
  return response.text()
}

function Conversation() {
  const [status, setStatus] = useState('connecting')
  const [reply, setReply] = useState('')

  useEffect(() => {
    const call = connect({ url: ANTIPHON_URL, secret })
    const stopListening = call.on('*', (event) => {
      if (event.type === 'state') setStatus(event.error?.message ?? event.state)
      if (event.type === 'response.created') setReply('')
      if (event.type === 'response.output_audio_transcript.delta') setReply((r) => r + event.delta)
    })
    call.startMicrophone().catch((error) => error.code === 'closed' || setStatus(error.message))
    return () => {
      stopListening()
      call.close()
    }
  }, [])

  return (
    <p>
      <small>{status}</small> <output>{reply}</output>
    </p>
  )
}

function App() {
  const [live, setLive] = useState(false)
  return (
    <>
      <button type="button" onClick={() => setLive(!live)}>
        {live ? 'Hang up' : 'Talk'}
      </button>
      {live && <Conversation />}
    </>
  )
}

createRoot(document.querySelector('#root')).render(
  <StrictMode>
    <App />
  </StrictMode>,
)
